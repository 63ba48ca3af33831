package inventory

import (
	"context"
	"log/slog"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
)

// A Reconciler hands each complete inventory to its owner. Reports travel on another topic, so it
// first waits until those that were sent before the inventory have been read.
type Reconciler struct {
	Outbox *outbox.Outbox
	Log    *slog.Logger
	// CatchUp returns once everything that the topic of reports held at its call is in the tables.
	CatchUp func(context.Context) error
	Apply   func(context.Context, *outbox.Tx, Inventory) error
}

// A completeInventory is one whose parts have all come.
type completeInventory struct {
	Backend, InventoryID string
	Entries              int64
}

func (r Reconciler) completeParts() string {
	return r.Outbox.DB.Schema + `.inventory_parts GROUP BY backend, inventory_id HAVING count(*) = min(count) AND count(*) = max(count)`
}

// Due is now if an inventory is complete.
func (r Reconciler) Due() owner.Due {
	return owner.Due{SQL: `SELECT now() FROM ` + r.completeParts() + ` LIMIT 1`}
}

// Pass applies the inventories that are complete, oldest first, and says whether there were any.
func (r Reconciler) Pass(ctx context.Context) (bool, error) {
	complete, err := database.Structs[completeInventory](ctx, r.Outbox.DB, `
		SELECT backend, inventory_id, sum(size) AS entries FROM `+r.completeParts()+`
		ORDER BY min(taken_at) LIMIT 200`)
	if err != nil || len(complete) == 0 {
		return false, err
	}
	if err := r.CatchUp(ctx); err != nil {
		return false, err
	}
	for _, c := range complete {
		if err := r.Outbox.InTx(ctx, func(tx *outbox.Tx) error { return r.take(ctx, tx, c) }); err != nil {
			return false, err
		}
	}
	return true, nil
}

// take deletes an inventory's parts, and applies the inventory that they make up.
func (r Reconciler) take(ctx context.Context, tx *outbox.Tx, c completeInventory) error {
	deleteParts := `DELETE FROM ` + tx.Schema + `.inventory_parts WHERE (backend, inventory_id) = (@backend, @inventory_id)`
	key := database.Args{"backend": c.Backend, "inventory_id": c.InventoryID}
	if c.Entries > MaxEntries {
		r.Log.Error("ignored an inventory that is too long", "backend", c.Backend, "entries", c.Entries, "limit", MaxEntries)
		_, err := tx.Exec(ctx, deleteParts, key)
		return err
	}

	var (
		part            Inventory
		taken, expected int
	)
	columns := database.Columns{
		"count":     &expected,
		"taken_at":  database.TimeInto(&part.TakenAt),
		"restamped": &part.Restamped,
		"vouched":   &part.Vouched,
		"entries":   &part.Entries,
	}
	whole := Inventory{Backend: c.Backend, ID: c.InventoryID, Vouched: true, Entries: []string{}}
	err := database.ForEach(ctx, tx, columns, deleteParts+` RETURNING {columns}`, key, func() error {
		taken++
		whole.TakenAt = times.Earliest(whole.TakenAt, part.TakenAt)
		whole.Restamped = whole.Restamped || part.Restamped
		whole.Vouched = whole.Vouched && part.Vouched
		whole.Entries = append(whole.Entries, part.Entries...)
		return nil
	})
	// Another replica may have taken the inventory, leaving nothing, or only a part that was resent since.
	if err != nil || taken == 0 || taken != expected {
		return err
	}
	return r.Apply(ctx, tx, whole)
}
