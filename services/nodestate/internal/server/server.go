// Package server wires node-state's subjects to its consumer, its background loops and its gRPC services.
package server

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/server/watch"
	"example.com/muster/services/nodestate/internal/access"
	"example.com/muster/services/nodestate/internal/liveness"
	"example.com/muster/services/nodestate/internal/nodes"
	"example.com/muster/services/nodestate/internal/pools"
	"example.com/muster/services/nodestate/internal/prices"
	"example.com/muster/services/registry"
)

// These names let one struct embed four types that are each called Server.
type (
	nodesServer    = nodes.Server
	livenessServer = liveness.Server
	poolsServer    = pools.Server
	accessServer   = access.Server
)

// handlers implements NodeStateService, TimelineService, and the calls of FleetService that are node-state's.
type handlers struct {
	*nodesServer
	*livenessServer
	*poolsServer
	*accessServer
	unimplemented
	agenda *owner.Agenda
}

// Republish has the chore that it starts begin at once.
func (h handlers) Republish(ctx context.Context, req *musterv1.RepublishRequest) (*musterv1.RepublishResponse, error) {
	defer h.agenda.Changed.Raise()
	return h.nodesServer.Republish(ctx, req)
}

// unimplemented puts gRPC's default methods one level deeper than the subjects' methods, which therefore win.
type unimplemented struct {
	musterv1.UnimplementedNodeStateServiceServer
	musterv1.UnimplementedFleetServiceServer
	musterv1.UnimplementedTimelineServiceServer
}

// Run runs node-state until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	o, err := owner.New(env, s.Settings)
	if err != nil {
		return err
	}
	catchUp := func(ctx context.Context) error {
		return o.Consumer.CatchUp(ctx, registry.NodesTopic, registry.BackendsTopic)
	}
	nodeHandlers := &nodes.Server{
		Outbox:           o.Outbox,
		Log:              env.Log,
		Guard:            s.Guard,
		CatchUp:          catchUp,
		InventoryArrived: loop.NewSignal(),
	}
	livenessHandlers := &liveness.Server{DB: env.DB, Log: env.Log, Clock: s.Clock, CatchUp: catchUp, Heard: loop.NewSignal()}
	h := handlers{
		nodesServer:    nodeHandlers,
		livenessServer: livenessHandlers,
		poolsServer:    &pools.Server{DB: env.DB},
		accessServer:   &access.Server{DB: env.DB},
		agenda:         o.Agenda,
	}
	rpcs := env.NewGRPCServer(env.PeerGuard())
	musterv1.RegisterNodeStateServiceServer(rpcs, h)
	musterv1.RegisterFleetServiceServer(rpcs, h)
	musterv1.RegisterTimelineServiceServer(rpcs, h)
	musterv1.RegisterPriceServiceServer(rpcs, &prices.Server{DB: env.DB})
	if err := watch.Register(ctx, rpcs, env.Kafka, registry.NodeChangesTopic); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	apply := ApplyFunc(nodeHandlers)
	applyAndWake := func(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
		livenessHandlers.WakeFor(tx, batch.Reports)
		return apply(ctx, tx, batch)
	}
	o.Run(ctx, applyAndWake,
		nodeHandlers.InventoryLoop(o.Agenda),
		livenessHandlers.Loop(),
		o.RepublishLoop(nodes.RepublishStep),
		o.ChoreLoop(nodes.RestateAll),
		o.ChoreLoop(nodes.Recount),
		o.ChoreLoop(s.PruneRetired()),
		o.PruneLoop(s.Sweeps()...))
	return group.Wait()
}

// Sweeps say what node-state prunes row by row.
func (s *Settings) Sweeps() []owner.Sweep {
	return slices.Concat(nodes.Sweeps(s.KeepHistory), liveness.Sweeps(s.KeepHistory), access.Sweeps(s.KeepAudit, s.keepRetired()))
}

// PruneRetired is the chore that deletes the backends that were retired long ago.
func (s *Settings) PruneRetired() owner.Chore {
	return owner.Chore{Name: "prune retired backends", Period: s.PruneEvery, Step: nodes.PruneRetired(s.keepRetired())}
}

// keepRetired outlasts the topics' records, since a retired backend's last inventory is what keeps a
// late report from bringing a node back.
func (s *Settings) keepRetired() time.Duration { return max(s.KeepRetired, s.KeepEnded) }

// ApplyFunc gives each batch of reports to the subjects. They go in a fixed order, since each takes locks.
func ApplyFunc(n *nodes.Server) consume.ApplyFunc {
	return func(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
		lostNodeChanges, err := liveness.RecordGaps(ctx, tx, batch.Reports)
		if err != nil {
			return err
		}
		if lostNodeChanges {
			if err := owner.StartChore(ctx, tx, tx.Schema, nodes.RestateAll.Name); err != nil {
				return err
			}
		}
		if err := n.Apply(ctx, tx, batch.Reports); err != nil {
			return err
		}
		liveness.QueueContacts(&tx.Last, batch.Reports)
		return nil
	}
}
