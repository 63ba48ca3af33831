// Package server wires task-failure's subjects to its consumer, its background loops and its RPCs.
//
// Work flows one way. A failed attempt, or the fault of a node or a GPU, becomes a failure. A run
// may make its members' failures those of peers. Failures are grouped into incidents, and those lead to
// webhooks' messages and to flags on nodes.
package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/server/watch"
	"example.com/muster/services/registry"
	"example.com/muster/services/taskfailure/internal/attempts"
	"example.com/muster/services/taskfailure/internal/attempts/rule"
	"example.com/muster/services/taskfailure/internal/changedruns"
	"example.com/muster/services/taskfailure/internal/divisions"
	"example.com/muster/services/taskfailure/internal/episodes"
	"example.com/muster/services/taskfailure/internal/gpufaults"
	"example.com/muster/services/taskfailure/internal/incidents"
	"example.com/muster/services/taskfailure/internal/quarantine"
	"example.com/muster/services/taskfailure/internal/runs"
	"example.com/muster/services/taskfailure/internal/suspensions"
	"example.com/muster/services/taskfailure/internal/webhooks"
)

// Settings are task-failure's flags.
type Settings struct {
	owner.Settings
	timers     rule.Timers
	keepRuns   time.Duration
	incidents  incidents.Settings
	quarantine quarantine.Settings
	webhooks   webhooks.Settings
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.Settings.Bind(flags)
	s.BindRepublish(flags)
	s.incidents.Bind(flags)
	s.quarantine.Bind(flags)
	s.webhooks.Bind(flags)
	settings.Duration(flags, &s.keepRuns, "keep-runs", 90*settings.Day, "how long runs are kept after they end")
	settings.Duration(flags, &s.timers.ReturnWithin, "node-return-within", time.Minute,
		"time for a removed node to return before a task first seen on it since is lost")
	settings.Duration(flags, &s.timers.DeadAfter, "node-dead-after", 6*time.Minute,
		"time for which a node may be unavailable and not Ready before its tasks are lost")
}

// handlers gathers the subjects' RPCs.
type handlers struct {
	attempts.Handlers
	incidents.Silences
	*quarantine.Manager
	*webhooks.Notifier
	unimplemented
	agenda *owner.Agenda
}

// Republish has the chores that it starts begin at once.
func (h *handlers) Republish(ctx context.Context, req *musterv1.RepublishRequest) (*musterv1.RepublishResponse, error) {
	defer h.agenda.Changed.Raise()
	return h.Handlers.Republish(ctx, req)
}

// RetireBackend has the failures that it causes judged and grouped at once.
func (h *handlers) RetireBackend(ctx context.Context, req *musterv1.RetireBackendRequest) (*musterv1.RetireBackendResponse, error) {
	defer h.agenda.Changed.Raise()
	return h.Handlers.RetireBackend(ctx, req)
}

// unimplemented answers the RPCs that other services own. Its methods lie a level deeper than the
// subjects', so a subject's method of the same name wins.
type unimplemented struct {
	musterv1.UnimplementedFleetServiceServer
	musterv1.UnimplementedTaskFailureServiceServer
	musterv1.UnimplementedIncidentServiceServer
}

// Run runs until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	o, err := owner.New(env, s.Settings)
	if err != nil {
		return err
	}
	nodeState := musterv1.NewNodeStateServiceClient(env.Peers[registry.NodeState])
	catchUpTasks := func(ctx context.Context) error { return o.Consumer.CatchUp(ctx, registry.TasksTopic) }
	catchUpNodes := func(ctx context.Context) error { return o.Consumer.CatchUp(ctx, registry.NodeChangesTopic) }
	manager := &quarantine.Manager{
		Settings: s.quarantine,
		Gather:   s.incidents.Gather,
		FreshFor: s.incidents.FreshFor,
		Outbox:   o.Outbox,
		Log:      env.Log,
		Cordons:  musterv1.NewFleetServiceClient(env.Peers[registry.NodeState]),
		Audit:    nodeState,
		CatchUp:  catchUpNodes,
		Cleared:  o.Agenda.Changed,
	}
	notifier := &webhooks.Notifier{
		Settings: s.webhooks,
		Gather:   s.incidents.Gather,
		FreshFor: s.incidents.FreshFor,
		Outbox:   o.Outbox,
		Log:      env.Log,
		GPUs:     musterv1.NewGPUServiceClient(env.Peers[registry.Devices]),
		Stopping: func() bool { return ctx.Err() != nil },
		Changed:  o.Agenda.Changed,
	}
	defer notifier.Wait()

	all := &handlers{
		Handlers: attempts.Handlers{Outbox: o.Outbox, CatchUp: catchUpTasks},
		Silences: incidents.Silences{DB: o.Outbox.DB},
		Manager:  manager,
		Notifier: notifier,
		agenda:   o.Agenda,
	}
	rpcs := env.NewGRPCServer(env.PeerGuard())
	musterv1.RegisterFleetServiceServer(rpcs, all)
	musterv1.RegisterTaskFailureServiceServer(rpcs, all)
	musterv1.RegisterIncidentServiceServer(rpcs, all)
	if err := watch.Register(ctx, rpcs, env.Kafka, registry.TaskChangesTopic); err != nil {
		return err
	}

	writer := attempts.Writer{
		LossPending:      loop.NewSignal(),
		InventoryArrived: loop.NewSignal(),
		RunInTrouble:     loop.NewSignal(),
		Written:          o.Agenda.Changed,
	}
	judge := runs.Judge{Outbox: o.Outbox, CatchUp: func(ctx context.Context) error {
		return cmp.Or(catchUpTasks(ctx), catchUpNodes(ctx))
	}}
	confirmLosses := func(ctx context.Context) (bool, error) { return attempts.ConfirmLosses(ctx, o.Outbox, catchUpTasks) }
	inventories := inventory.Reconciler{Outbox: o.Outbox, Log: env.Log, CatchUp: catchUpTasks, Apply: attempts.ApplyInventory}
	timers := attempts.TimerRunner{Timers: s.timers, Outbox: o.Outbox, NodeState: nodeState, CatchUp: catchUpTasks}
	grouper := incidents.Grouper{Grouping: s.incidents.Grouping, Outbox: o.Outbox, Reclassify: attempts.Reclassify}
	// Reports never stop changing backends, and each look asks many questions.
	o.Agenda.Pace = min(500*time.Millisecond, s.incidents.Gather)
	when, pace := o.Agenda.When, min(time.Second, s.incidents.Gather)
	loops := []loop.Loop{
		when(attempts.LossesDue, loop.Loop{Action: "confirm losses", Wake: writer.LossPending, Pass: confirmLosses}),
		when(inventories.Due(), loop.Loop{Action: "apply task inventories", Wake: writer.InventoryArrived, Pass: inventories.Pass}),
		when(timers.RemovedNodesDue(), loop.Loop{
			Action: "time absent nodes", Pace: min(2*time.Second, s.timers.ReturnWithin/4), Pass: timers.CheckRemovedNodes,
		}),
		// Only node-state knows when this is due.
		o.Agenda.After(loop.Loop{
			Action: "time unready nodes", Interval: min(10*time.Second, s.timers.DeadAfter/4), Pass: timers.CheckDeadNodes,
		}),
		// The second of these takes every changed run, and so any that the first is not woken for.
		o.Agenda.After(loop.Loop{Action: "judge failing runs", Wake: writer.RunInTrouble, Pass: judge.UrgentPass}),
		when(changedruns.Due, loop.Loop{Action: "judge runs", Pace: pace, Yields: o.Consumer.Busy, Pass: judge.Pass}),
		when(incidents.GroupingDue, loop.Loop{Action: "group failures", Pace: pace, Yields: loop.Always, Pass: grouper.Pass}),
		when(notifier.MessagesDue(), loop.Loop{Action: "announce incidents", Pace: pace, Pass: notifier.QueueMessages}),
		when(webhooks.UnusedDue, loop.Loop{Action: "announce unused GPUs", Pace: pace, Pass: notifier.QueueUnused}),
		when(webhooks.DeliveriesDue, loop.Loop{Action: "deliver webhooks", Pace: pace, Pass: notifier.Deliver}),
		when(manager.ReviewsDue(), loop.Loop{Action: "flag nodes", Pace: pace, Yields: loop.Always, Pass: manager.ReviewFlags}),
		o.RepublishLoop(attempts.Republish),
		o.ChoreLoop(attempts.RestateOutcomes),
		o.ChoreLoop(runs.Republish(s.RepublishEvery)),
		o.PruneLoop(Sweeps(s.incidents.Keep, s.keepRuns)...),
	}
	if s.quarantine.Enabled {
		loops = append(loops, when(manager.CordonsDue(), loop.Loop{Action: "quarantine nodes", Pace: pace, Pass: manager.CordonFlagged}))
	}

	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return env.ServeGRPC(groupCtx, rpcs) })
	o.Run(groupCtx, Apply(writer), loops...)
	return group.Wait()
}

// Sweeps say what is pruned, in an order that frees rows for the later ones. Episodes and faults are kept
// for as long as incidents, whose timelines show them.
func Sweeps(keepIncidents, keepRuns time.Duration) []owner.Sweep {
	return slices.Concat(
		attempts.Sweeps,
		incidents.Sweeps(keepIncidents),
		webhooks.Sweeps,
		gpufaults.Sweeps(keepIncidents),
		[]owner.Sweep{episodes.Sweep(keepIncidents), quarantine.Sweep, divisions.Sweep, runs.Sweep(keepRuns), suspensions.Sweep},
	)
}
