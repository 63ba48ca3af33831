// Package nodes keeps each node's state, history, cordon and episodes, and publishes their changes.
//
// Each write locks its nodes, loads them (load.go), asks package rule what becomes of them, and saves
// the result with its history and output records (save.go).
package nodes

import (
	"context"
	"log/slog"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/nodestate/internal/nodes/rule"
)

// A Server applies reports of nodes, and handles the RPCs about them.
type Server struct {
	Outbox *outbox.Outbox
	Log    *slog.Logger
	Guard  rule.Guard
	// CatchUp returns once everything that node-state's topics held at its call is in the tables.
	CatchUp func(context.Context) error
	// InventoryArrived is raised when an inventory may be complete.
	InventoryArrived loop.Signal
}

// InventoryLoop reconciles each inventory once all its parts have come.
func (s *Server) InventoryLoop(agenda *owner.Agenda) loop.Loop {
	reconciler := inventory.Reconciler{Outbox: s.Outbox, Log: s.Log, CatchUp: s.CatchUp, Apply: s.ReconcileInventory}
	return agenda.When(reconciler.Due(), loop.Loop{Action: "apply inventories", Wake: s.InventoryArrived, Pass: reconciler.Pass})
}

// command checks a backend's name, and runs a change to its nodes in a transaction. Its errors are gRPC statuses.
func (s *Server) command(ctx context.Context, backend string, change func(*outbox.Tx) error) error {
	if err := report.CheckName("backend", backend); err != nil {
		return service.Invalid(err)
	}
	return service.Unavailable(s.Outbox.InTx(ctx, change))
}
