// Package history keeps the ledger of how many GPUs were in each state at any time. Its sources are
// usage reports, task-changes and node-state's timelines.
//
// A consumer's batch only appends to two queues, so reports never wait for the ledger. Background
// loops enter what is queued, follow the timelines, and roll old rows up.
package history

import (
	"context"
	"maps"
	"slices"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/history/rule"
)

// perPass is about the most samples, and the most attempts, that one transaction enters.
const perPass = 5000

// A Store runs the background loops.
type Store struct {
	Outbox      *outbox.Outbox
	NodeState   musterv1.TimelineServiceClient
	TaskFailure musterv1.TaskFailureServiceClient
	// Keep is how far back the ledger goes. Older rows are folded into an opening balance.
	Keep time.Duration
}

// Enqueue queues a batch's usage reports and task-changes for Enter.
func Enqueue(tx *outbox.Tx, batch consume.Batch) {
	enqueueSamples(&tx.Last, batch.Reports)
	enqueueAttempts(&tx.Last, batch.TaskChanges)
}

// Sweeps say what is pruned of the history's sources. The ledger itself is only ever rolled up.
func (s Store) Sweeps() []owner.Sweep {
	return []owner.Sweep{
		{Table: "attempts", Expired: "finished_at IS NOT NULL AND recorded_at < cutoff"},
		// The extra hour keeps this clear of a revision that is under way.
		{Table: "samples", Keep: settleAfter + time.Hour, Expired: `recorded_at < cutoff AND (EXISTS (
			SELECT FROM usage.samples later WHERE (later.backend, later.hostname) = (t.backend, t.hostname)
				AND later.reported_at > t.reported_at AND later.recorded_at < cutoff
		) OR NOT EXISTS (
			SELECT FROM usage.timelines n WHERE (n.backend, n.hostname) = (t.backend, t.hostname)
			UNION ALL SELECT FROM usage.nodes n WHERE (n.backend, n.hostname) = (t.backend, t.hostname)))`},
		// node-state has forgotten the node by then, and so cannot send its past a second time.
		{
			Table:   "timelines",
			Keep:    s.Keep + timeline.Day,
			Expired: `recorded_at < cutoff AND history -> 'phases' -> -1 ? 'removal'`,
		},
	}
}

// lockHistory makes replicas take turns. Reports do not wait for it.
func lockHistory(ctx context.Context, q database.Querier) error {
	_, err := q.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('muster.usage.history'))`)
	return err
}

const anyQueued = `EXISTS (TABLE usage.new_samples) OR EXISTS (TABLE usage.new_attempts)`

// EnterDue is now if anything is queued.
var EnterDue = owner.Due{SQL: `SELECT now() WHERE ` + anyQueued}

// Enter moves some of what is queued into the ledger, and says whether there may be more.
func (s Store) Enter(ctx context.Context) (more bool, err error) {
	var waiting bool
	err = s.Outbox.DB.QueryRow(ctx, `SELECT `+anyQueued).Scan(&waiting)
	if err != nil || !waiting {
		return false, err
	}
	err = s.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		if err := lockHistory(ctx, tx); err != nil {
			return err
		}
		ledger := rule.Ledger{}
		if err := enterSamples(ctx, tx, ledger); err != nil {
			return err
		}
		if err := enterAttempts(ctx, tx, ledger); err != nil {
			return err
		}
		if err := saveLedger(ctx, tx, ledger); err != nil {
			return err
		}
		// A trickle waits for the next pass, and so is entered in batches.
		return tx.QueryRow(ctx, `
			SELECT (SELECT coalesce(sum(count), 0) FROM (SELECT count FROM usage.new_samples LIMIT $1) batches) >= $1
				OR EXISTS (TABLE usage.new_attempts OFFSET $1)`, perPass/10).Scan(&more)
	})
	return more, err
}

// accountColumns hold a rule.Account in usage.steps.
const accountColumns = `backend, state, pools, model, team, namespace, task_state, lost`

func saveLedger(ctx context.Context, q database.Querier, ledger rule.Ledger) error {
	rows := database.RowsOf(slices.Collect(maps.Keys(ledger)), func(row *database.Row, e rule.Entry) {
		row.Text("backend", e.Backend)
		row.Text("state", e.State)
		row.Text("pools", e.Pools)
		row.Text("model", e.Model)
		row.Text("team", e.Team)
		row.Text("namespace", e.Namespace)
		row.Text("task_state", e.TaskState)
		row.Bool("lost", e.Lost)
		row.Time("began_at", time.Unix(e.Unix, 0))
		step := ledger[e]
		row.BigInt("milli_gpus", step.Milli.GPUs)
		row.BigInt("lag", step.Milli.Lag)
		row.BigInt("nano_gpus", step.Nano.GPUs)
		row.BigInt("nano_lag", step.Nano.Lag)
	})
	return rows.Exec(ctx, q, `
		INSERT INTO usage.steps (`+accountColumns+`, began_at, milli_gpus, lag, width)
		SELECT `+accountColumns+`, began_at,
			milli_gpus + trim_scale(nano_gpus * 1e-6), lag + trim_scale(nano_lag * 1e-6), interval '1 second'
		FROM {rows} r`)
}
