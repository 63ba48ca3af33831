// Package server runs node-state: its consumer, its background loops and its RPCs.
package server

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/server/watch"
	"example.com/muster/services/nodestate/internal/rule"
	"example.com/muster/services/nodestate/internal/store"
	"example.com/muster/services/registry"
)

// Settings are node-state's flags.
type Settings struct {
	owner.Settings
	Guard       rule.Guard
	Clock       store.Clock
	KeepHistory time.Duration
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.Settings.Bind(flags)
	s.BindRepublish(flags)
	settings.Duration(flags, &s.KeepHistory, "keep-history", 400*settings.Day, "how long history is kept")
	settings.Int(flags, &s.Guard.Percent, "inventory-hold-percent", 55, 0, 100, "an inventory is held if it would remove over this share of a backend's nodes, and over --inventory-hold-count")
	settings.Int(flags, &s.Guard.Count, "inventory-hold-count", 10, 0, 1_000_000, "most nodes that an inventory may always remove")
	settings.Duration(flags, &s.Guard.AgreeAfter, "inventory-agree-after", 5*time.Minute, "a held inventory applies if one this much later agrees")
	settings.Duration(flags, &s.Clock.OfflineAfter, "offline-after", 2*time.Minute, "silence after which a backend is offline")
	settings.Duration(flags, &s.Clock.OutageAfter, "outage-after", 10*time.Second, "falling behind Kafka for this long starts every timer afresh")
	settings.Int(flags, &s.Clock.MassPercent, "mass-unready-percent", 55, 0, 100, "no node counts as dead while over this share of its backend's nodes are not ready")
}

// Server implements NodeStateService, and the commands of FleetService that are node-state's.
type Server struct {
	musterv1.UnimplementedNodeStateServiceServer
	musterv1.UnimplementedFleetServiceServer
	*owner.Owner
	feed     *watch.Feed
	settings *Settings
	log      *slog.Logger
}

// Run runs until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	o, err := owner.New(env, s.Settings)
	if err != nil {
		return err
	}
	server := &Server{Owner: o, feed: watch.NewFeed(ctx, env.Kafka, registry.NodeChangesTopic), settings: s, log: env.Log}
	rpcs := env.NewGRPCServer(env.PeerGuard())
	musterv1.RegisterNodeStateServiceServer(rpcs, server)
	musterv1.RegisterFleetServiceServer(rpcs, server)
	musterv1.RegisterTimelineServiceServer(rpcs, timelines{db: env.DB})

	tables := store.Store{Guard: s.Guard, Log: env.Log, Inventories: loop.NewSignal()}
	judge := inventory.Reconciler{Outbox: o.Outbox, Log: env.Log, CatchUp: server.catchUp, Apply: tables.JudgeInventory}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	o.Run(ctx, tables.Apply,
		loop.Loop{Action: "judge inventories", Interval: time.Second, Wake: tables.Inventories, Pass: judge.Pass},
		loop.Loop{Action: "keep up with the topics", Interval: min(time.Second, s.Clock.OutageAfter/4), Pass: server.tick},
		o.RepublishLoop(store.Republish),
		owner.Chore{Name: store.RestateRemovalsChore, Step: store.RestateRemovals}.Loop(o.Outbox),
		o.PruneLoop(store.Sweeps(s.KeepHistory)...))
	return group.Wait()
}

func (s *Server) tick(ctx context.Context) (bool, error) {
	// Having read what Kafka held a long time ago is not keeping up.
	ctx, cancel := context.WithTimeout(ctx, s.settings.Clock.OutageAfter)
	defer cancel()
	if err := s.catchUp(ctx); err != nil {
		return false, err
	}
	var moved []store.BackendState
	if err := s.Outbox.DB.InTx(ctx, func(tx pgx.Tx) (err error) {
		moved, err = s.settings.Clock.Tick(ctx, tx)
		return err
	}); err != nil {
		return false, err
	}
	for _, b := range moved {
		s.log.Info("a backend's state changed", "backend", b.Name, "online", b.Online)
	}
	return false, nil
}
