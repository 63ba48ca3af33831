// Package attempts keeps each attempt at a task: its reports, its pod's events and its outcome.
//
// A loss takes two steps, because a node's removal can overtake its tasks' last reports. The batch
// that suggests a loss only marks it as pending, in the column doubted_at. ConfirmLosses acts on it
// once the tasks topic has been read as far as it went at that moment.
package attempts

import (
	"context"
	"slices"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/attempts/rule"
)

// A CatchUp returns once everything that the tasks topic held at its call is in the tables.
type CatchUp func(context.Context) error

// A Writer stores what a batch says of attempts.
type Writer struct {
	// LossPending is raised when ConfirmLosses may have work.
	LossPending loop.Signal
	// InventoryArrived is raised when an inventory may be complete.
	InventoryArrived loop.Signal
	// RunInTrouble is raised when a run's members may have become peers.
	RunInTrouble loop.Signal
	// Written is raised after each batch that changes a backend, which may give any background pass work.
	Written loop.Signal
}

// LossesDue is when ConfirmLosses has work.
var LossesDue = owner.Due{SQL: `SELECT min(doubted_at) FROM taskfailure.attempts`}

// RemovedNodesDue is when CheckRemovedNodes has work.
func (t TimerRunner) RemovedNodesDue() owner.Due {
	return owner.Due{
		SQL:  `SELECT awaiting_node_since + @within::interval FROM taskfailure.attempts WHERE awaiting_node_since IS NOT NULL`,
		Args: database.Args{"within": t.ReturnWithin},
	}
}

// ApplyRemovals records removals, whose backends must be locked, and marks each attempt whose outcome
// one could change. An attempt that was on the node before it has a pending loss. One that came after
// it waits for the node's return.
func (w Writer) ApplyRemovals(ctx context.Context, tx *outbox.Tx, removals []fleet.Removal) error {
	if len(removals) == 0 {
		return nil
	}
	tx.AfterCommit(w.LossPending.Raise)
	rows := database.RowsOf(removals, func(row *database.Row, r fleet.Removal) {
		row.Text("backend", r.Backend)
		row.Text("hostname", r.Hostname)
		row.Time("removed_at", r.Time)
		row.Text("reason", r.Reason)
	})
	return rows.Exec(ctx, tx, `
		WITH new AS (
			INSERT INTO taskfailure.removals {values} ON CONFLICT DO NOTHING RETURNING backend, hostname, removed_at
		)
		UPDATE taskfailure.attempts a SET
			doubted_at = coalesce(a.doubted_at, CASE WHEN a.placed_at <= n.latest THEN clock_timestamp() END),
			awaiting_node_since = CASE WHEN a.placed_at > n.earliest THEN clock_timestamp() ELSE a.awaiting_node_since END
		FROM (SELECT backend, hostname, min(removed_at) AS earliest, max(removed_at) AS latest FROM new GROUP BY 1, 2) n
		WHERE (a.backend, a.node) = (n.backend, n.hostname)
			AND a.status <> 'COMPLETED' AND (a.finished_at IS NULL OR a.finished_at > n.earliest)`)
}

// ApplyReports stores the pod updates and events among reports, whose backends must be locked.
func (w Writer) ApplyReports(ctx context.Context, tx *outbox.Tx, reports []report.Report) error {
	updates := slices.DeleteFunc(slices.Clone(reports), func(r report.Report) bool { return r.Message.GetUpdatePod() == nil })
	if err := w.applyUpdates(ctx, tx, updates); err != nil {
		return err
	}
	return saveEvents(ctx, tx, reports)
}

func (w Writer) applyUpdates(ctx context.Context, tx *outbox.Tx, updates []report.Report) error {
	if len(updates) == 0 {
		return nil
	}
	set, err := load(ctx, tx, xslices.Map(updates, keyOf), updates)
	if err != nil {
		return err
	}
	for _, r := range updates {
		a := set.attempts[keyOf(r)]
		a.lastReceived = times.Latest(a.lastReceived, r.Received)
		a.Observe(r)
		set.updateOutcome(a)
		if a.lossPending {
			tx.AfterCommit(w.LossPending.Raise)
		}
		if mayHavePeers(&a.Attempt) {
			tx.AfterCommit(w.RunInTrouble.Raise)
		}
	}
	return set.save(ctx, tx)
}

func keyOf(r report.Report) rule.Key {
	pod := r.Message.GetUpdatePod()
	return rule.Key{Backend: r.Backend, TaskUUID: pod.GetTaskUuid(), RetryID: pod.GetRetryId()}
}

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{
	{
		Table: "attempts",
		// A revision is the time of the last change, which for a loss can be long after the last report.
		// A run that goes on is judged by all the members of its last launch.
		Expired: `finished_at IS NOT NULL AND last_received_at < cutoff AND revision < extract(epoch FROM cutoff) * 1e6
			AND NOT EXISTS (SELECT FROM taskfailure.runs r WHERE r.id = t.run_id AND r.finished_at IS NULL AND r.launched_at <= t.created_at)`,
	},
	{Table: "removals", Expired: "received_at < cutoff"},
	{Table: "events", Expired: "received_at < cutoff"},
	// Only the inventory that retiring a backend leaves has no id.
	{Table: "inventories", Expired: "inventory_id = '' AND attempts = '{}' AND taken_at < cutoff"},
	inventory.AbandonedParts,
}
