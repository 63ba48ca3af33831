// Package inventory holds inventories until all their parts have come. An owner that uses it has
// the table inventory_parts in its schema.
package inventory

import (
	"context"
	"time"

	operatorpb "example.com/muster/proto/operator"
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
	// Vouched says that the agent is sure that the list is complete.
	Vouched bool
	Entries []string
}

// AddPart stores the entries of one message. If part is nil, they are a whole inventory.
func AddPart(ctx context.Context, tx *outbox.Tx, r report.Report, part *operatorpb.InventoryPart, vouched bool, entries []string) error {
	if part == nil {
		part = &operatorpb.InventoryPart{InventoryId: fleet.ChangeID(r.Message.GetUuid(), r.Time.UnixMicro()), Number: 1, Count: 1}
		if r.Restamped && r.Message.GetUuid() != "" {
			part.InventoryId = fleet.ChangeID(r.Message.GetUuid())
		}
	}
	_, err := tx.Exec(ctx, `
		INSERT INTO `+tx.Schema+`.inventory_parts (backend, inventory_id, number, count, taken_at, restamped, vouched, entries)
		VALUES (@backend, @inventory_id, @number, @count, @taken_at, @restamped, @vouched, coalesce(@entries::text[], '{}'))
		ON CONFLICT DO NOTHING`,
		database.Args{
			"backend":      r.Backend,
			"inventory_id": part.GetInventoryId(),
			"number":       part.GetNumber(),
			"count":        part.GetCount(),
			"taken_at":     r.Time,
			"restamped":    r.Restamped,
			"vouched":      vouched,
			"entries":      entries,
		})
	return err
}
