// Package server runs task-failure: its consumer, its background loops and its RPCs.
package server

import (
	"context"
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
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
	"example.com/muster/services/taskfailure/internal/store"
)

// Settings are task-failure's flags.
type Settings struct {
	owner.Settings
	ReturnWithin, DeadAfter time.Duration
	KeepIncidents           time.Duration
	Incidents               IncidentSettings
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.Settings.Bind(flags)
	s.BindRepublish(flags)
	s.Incidents.Bind(flags)
	settings.Duration(flags, &s.KeepIncidents, "keep-incidents", 400*settings.Day, "how long incidents are kept")
	settings.Duration(flags, &s.ReturnWithin, "node-return-within", time.Minute, "time for a removed node to return before a task first seen on it since is lost")
	settings.Duration(flags, &s.DeadAfter, "node-dead-after", 6*time.Minute, "time for which a node may be unavailable and not Ready before its tasks are lost")
}

// Server implements the commands of FleetService that are task-failure's.
type Server struct {
	musterv1.UnimplementedFleetServiceServer
	musterv1.UnimplementedTaskFailureServiceServer
	*owner.Owner
	feed *watch.Feed
}

func (s *Server) catchUp(ctx context.Context) error {
	return s.Consumer.CatchUp(ctx, registry.TasksTopic)
}

// AwaitOutcomes lets the scheduler tell a task whose outcome is on its way from one that has none.
func (s *Server) AwaitOutcomes(ctx context.Context, _ *musterv1.AwaitOutcomesRequest) (*musterv1.AwaitOutcomesResponse, error) {
	err := s.catchUp(ctx)
	if err == nil {
		err = database.AwaitTaken(ctx, s.Outbox.DB, "outbox")
	}
	return &musterv1.AwaitOutcomesResponse{}, service.Unavailable(err)
}

// Run runs until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	o, err := owner.New(env, s.Settings)
	if err != nil {
		return err
	}
	server := &Server{Owner: o, feed: watch.NewFeed(ctx, env.Kafka, registry.TaskChangesTopic)}
	rpcs := env.NewGRPCServer(env.PeerGuard())
	musterv1.RegisterFleetServiceServer(rpcs, server)
	musterv1.RegisterTaskFailureServiceServer(rpcs, server)
	incidents := s.Incidents.newServer(ctx, env, o)
	defer incidents.couriers.Wait()
	musterv1.RegisterIncidentServiceServer(rpcs, incidents)

	tables := store.Store{Doubts: loop.NewSignal(), Inventories: loop.NewSignal()}
	judgeDoubts := func(ctx context.Context) (bool, error) { return store.Judge(ctx, o.Outbox, server.catchUp) }
	inventories := inventory.Reconciler{Outbox: o.Outbox, Log: env.Log, CatchUp: server.catchUp, Apply: store.JudgeInventory}
	timers := store.Timers{
		ReturnWithin: s.ReturnWithin, DeadAfter: s.DeadAfter, Outbox: o.Outbox, CatchUp: server.catchUp,
		NodeState: musterv1.NewNodeStateServiceClient(env.Peers[registry.NodeState]),
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	// The intervals of the first two pick up the work of a replica that died before it was done.
	o.Run(ctx, tables.Apply, append(incidents.loops(),
		loop.Loop{Action: "judge losses", Interval: time.Second, Wake: tables.Doubts, Pass: judgeDoubts},
		loop.Loop{Action: "judge task inventories", Interval: time.Second, Wake: tables.Inventories, Pass: inventories.Pass},
		loop.Loop{Action: "time absent nodes", Interval: min(2*time.Second, s.ReturnWithin/4), Pass: timers.JudgeAbsences},
		loop.Loop{Action: "time unready nodes", Interval: min(10*time.Second, s.DeadAfter/4), Pass: timers.JudgeDeadNodes},
		o.RepublishLoop(store.Republish),
		o.PruneLoop(store.Sweeps(s.KeepIncidents)...))...)
	return group.Wait()
}
