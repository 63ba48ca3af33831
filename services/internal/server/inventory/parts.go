// Package inventory holds inventories until all their parts have come. An owner that uses it has
// the table inventory_parts in its schema.
package inventory

import (
	"context"
	"log/slog"
	"time"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
)

// MaxEntries bounds the memory that one inventory can take. It is over six times the pods of
// Kubernetes' largest cluster.
const MaxEntries = 1_000_000

// AbandonedParts prunes the parts of inventories whose agent never sent the rest.
var AbandonedParts = owner.Sweep{Table: "inventory_parts", Expired: "arrived_at < cutoff", Keep: 24 * time.Hour}

// An Inventory is a list of everything that a backend had at one time.
type Inventory struct {
	Backend string
	// ID tells the resend of a restamped inventory, whose time is new, from a new inventory.
	ID        string
	Restamped bool
	TakenAt   time.Time
	Vouched   bool
	Entries   []string
}

// AddPart keeps one message's entries. With no part, they are a whole inventory.
func AddPart(ctx context.Context, tx *outbox.Tx, r report.Report, part *operatorpb.InventoryPart, vouched bool, entries []string) error {
	if part == nil {
		part = &operatorpb.InventoryPart{InventoryId: fleet.ChangeID(r.Message.GetUuid(), r.Time.UnixMicro()), Number: 1, Count: 1}
		if r.Restamped && r.Message.GetUuid() != "" {
			part.InventoryId = fleet.ChangeID(r.Message.GetUuid())
		}
	}
	_, err := tx.Exec(ctx, `
		INSERT INTO `+tx.Schema+`.inventory_parts (backend, inventory_id, number, count, taken_at, restamped, vouched, entries)
		VALUES ($1, $2, $3, $4, $5, $6, $7, coalesce($8::text[], '{}')) ON CONFLICT DO NOTHING`,
		r.Backend, part.GetInventoryId(), part.GetNumber(), part.GetCount(), r.Time, r.Restamped, vouched, entries)
	return err
}

// A Reconciler applies inventories, once the reports that could overtake them have been read.
type Reconciler struct {
	Outbox *outbox.Outbox
	Log    *slog.Logger
	// CatchUp returns once everything that the topic of reports held at its call is in the tables.
	CatchUp func(context.Context) error
	Apply   func(context.Context, *outbox.Tx, Inventory) error
}

type complete struct {
	Backend, ID string
	Entries     int64
}

// Pass judges the inventories that are complete, oldest first, and says whether there were any.
func (j Reconciler) Pass(ctx context.Context) (bool, error) {
	waiting, err := database.Collect[complete](ctx, j.Outbox.DB, `
		SELECT backend, inventory_id, sum(size) FROM `+j.Outbox.DB.Schema+`.inventory_parts
		GROUP BY backend, inventory_id HAVING count(*) = min(count) AND count(*) = max(count)
		ORDER BY min(taken_at) LIMIT 200`)
	if err != nil || len(waiting) == 0 {
		return false, err
	}
	if err := j.CatchUp(ctx); err != nil {
		return false, err
	}
	for _, c := range waiting {
		if err := j.Outbox.InTx(ctx, func(tx *outbox.Tx) error { return j.take(ctx, tx, c) }); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (j Reconciler) take(ctx context.Context, tx *outbox.Tx, c complete) error {
	remove := `DELETE FROM ` + tx.Schema + `.inventory_parts WHERE (backend, inventory_id) = ($1, $2)`
	if c.Entries > MaxEntries {
		j.Log.Error("ignored an inventory that is too long", "backend", c.Backend, "entries", c.Entries, "limit", MaxEntries)
		_, err := tx.Exec(ctx, remove, c.Backend, c.ID)
		return err
	}
	var (
		whole        = Inventory{Backend: c.Backend, ID: c.ID, Vouched: true, Entries: []string{}}
		part         Inventory
		taken, count int
	)
	err := database.Each(ctx, tx, remove+` RETURNING count, taken_at, restamped, vouched, entries`, []any{c.Backend, c.ID},
		[]any{&count, database.TimeInto(&part.TakenAt), &part.Restamped, &part.Vouched, &part.Entries}, func() error {
			taken++
			whole.TakenAt = times.Earliest(whole.TakenAt, part.TakenAt)
			whole.Restamped, whole.Vouched = whole.Restamped || part.Restamped, whole.Vouched && part.Vouched
			whole.Entries = append(whole.Entries, part.Entries...)
			return nil
		})
	// Another replica may have taken it, leaving nothing, or only a part that was resent since.
	if err != nil || taken == 0 || taken != count {
		return err
	}
	return j.Apply(ctx, tx, whole)
}
