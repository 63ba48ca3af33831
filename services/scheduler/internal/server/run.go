// Package server runs the scheduler: its consumer, its leader and its RPCs.
package server

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/server/watch"
	"example.com/muster/services/registry"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/leader"
	"example.com/muster/services/scheduler/internal/placement"
	"example.com/muster/services/scheduler/internal/store"
)

// Settings are the scheduler's flags.
type Settings struct {
	owner.Settings
	Engine        engine.Settings
	TakeOverAfter time.Duration
	Placement     string
	MaxJobs       int
}

var policies = map[string]placement.Policy{"least-stranded": placement.LeastStranded, "best-fit": placement.BestFit}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.Settings.Bind(flags)
	settings.Duration(flags, &s.Engine.LeasePeriod, "lease-period", time.Minute,
		"how long a worker may be silent, or a lease unaccepted")
	settings.Duration(flags, &s.Engine.ClusterSilence, "cluster-silence", settings.Day,
		"how long a cluster's executor may be silent before its jobs are run elsewhere")
	settings.Duration(flags, &s.Engine.ReserveAfter, "reserve-after", 10*time.Minute,
		"how long a job is overtaken before room is kept idle for it")
	settings.Duration(flags, &s.Engine.FaultWait, "fault-wait", 75*time.Second,
		"how long a job that has crashed waits for a report of a GPU's or a node's fault, which has it retried")
	settings.Duration(flags, &s.TakeOverAfter, "take-over-after", 5*time.Second, "how long a standby waits for a silent leader")
	settings.Int(flags, &s.MaxJobs, "max-jobs", 2_000_000, 1, 100_000_000, "most unfinished jobs; they are all held in memory")
	settings.Choice(flags, &s.Placement, "placement", []string{"least-stranded", "best-fit"}, "how nodes are chosen")
}

// Server implements the scheduler's RPCs.
type Server struct {
	musterv1.UnimplementedJobServiceServer
	musterv1.UnimplementedExecutorServiceServer
	musterv1.UnimplementedSchedulerServiceServer
	*owner.Owner
	settings    *Settings
	log         *slog.Logger
	leader      *leader.Leader
	metrics     *metrics
	gateways    uptime
	fleet       musterv1.FleetServiceClient
	nodeState   musterv1.NodeStateServiceClient
	taskFailure musterv1.TaskFailureServiceClient
}

// Run runs until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	o, err := owner.New(env, s.Settings)
	if err != nil {
		return err
	}
	server := &Server{
		Owner:       o,
		settings:    s,
		log:         env.Log,
		metrics:     newMetrics(env.Metrics),
		fleet:       musterv1.NewFleetServiceClient(env.Peers[registry.NodeState]),
		nodeState:   musterv1.NewNodeStateServiceClient(env.Peers[registry.NodeState]),
		taskFailure: musterv1.NewTaskFailureServiceClient(env.Peers[registry.TaskFailure]),
	}
	server.leader = &leader.Leader{
		Outbox:        o.Outbox,
		Log:           env.Log,
		TakeOverAfter: s.TakeOverAfter,
		Inbox:         loop.NewSignal(),
		NewEngine:     func() *engine.Engine { return engine.New(s.Engine, policies[s.Placement]) },
		Heartbeat:     env.Health.Loop("scheduler's turns"),
		Background:    server.runTermLoops,
		OnStored:      server.metrics.count,
		OnLeading: func(leading bool) {
			env.SetLeading(leading)
			server.metrics.setLeading(leading)
		},
	}
	env.Health.Ready("scheduler's leader", server.leader.Ready)
	rpcs := env.NewGRPCServer(env.PeerGuard(), grpc.MaxRecvMsgSize(jobs.MaxRequestBytes))
	musterv1.RegisterJobServiceServer(rpcs, server)
	musterv1.RegisterExecutorServiceServer(rpcs, server)
	musterv1.RegisterSchedulerServiceServer(rpcs, server)
	if err := watch.Register(ctx, rpcs, env.Kafka, registry.JobChangesTopic); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	group.Go(func() error {
		if o.AwaitPrepared(ctx) {
			server.leader.Run(ctx)
		}
		return nil
	})
	o.Run(ctx, server.writeInbox, o.PruneLoop(store.Sweeps...))
	return group.Wait()
}

func (s *Server) writeInbox(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
	written, err := store.WriteInbox(ctx, tx, batch)
	if written {
		tx.AfterCommit(s.leader.Inbox.Raise)
	}
	return err
}

// runTermLoops runs what a term needs besides its turns. Calls to other services are made here, so
// that a slow one holds up no turn.
func (s *Server) runTermLoops(ctx context.Context, term *leader.Term) {
	pools := &poolFollower{fleet: s.fleet, term: term}
	flags := &flagFollower{taskFailure: s.taskFailure, term: term}
	timer := &leaseTimer{Server: s, term: term}
	measure := func(ctx context.Context) (bool, error) { return false, term.Do(ctx, s.metrics.measure) }
	forget := func(context.Context) (bool, error) {
		term.Post(func(e *engine.Engine) { e.Forget(e.Now.Add(-s.settings.KeepEnded)) })
		return false, nil
	}
	var running sync.WaitGroup
	defer running.Wait()
	for _, l := range []loop.Loop{
		term.Follow("fetch the pools from node-state", pools.fetch),
		term.Follow("fetch the flagged nodes from task-failure", flags.fetch),
		{
			Action:   "time leases",
			Interval: min(2*time.Second, s.settings.Engine.LeasePeriod/10),
			// It goes on often enough to keep its window unbroken.
			Idle:         term.Idle,
			IdleInterval: s.longestGap() / 3,
			Pass:         timer.pass,
		},
		{Action: "measure the queues", Interval: 5 * time.Second, Pass: measure},
		{Action: "forget removed nodes", Interval: s.settings.PruneEvery, Pass: forget},
	} {
		// The process's health must not depend on loops that end with the term.
		running.Go(func() { l.Run(ctx, s.log, new(health.Registry)) })
	}
}
