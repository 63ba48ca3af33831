package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/rule"
)

// rolledPerStep bounds the rows that one statement rolls up.
const rolledPerStep = 20_000

// History keeps the ledger of GPUs, from usage reports, task-changes and node-state's timelines.
type History struct {
	Outbox    *outbox.Outbox
	NodeState musterv1.TimelineServiceClient
	Keep      time.Duration
}

// Sweeps say what is pruned of the history's sources. The ledger itself is only ever rolled up.
func (h History) Sweeps() []owner.Sweep {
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
		{Table: "timelines", Keep: h.Keep + timeline.Day, Expired: `recorded_at < cutoff AND history -> 'phases' -> -1 ? 'removal'`},
	}
}

// lockHistory makes replicas take turns. Reports do not wait for it.
func lockHistory(ctx context.Context, q database.Querier) error {
	_, err := q.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('muster.usage.history'))`)
	return err
}

// Enter enters some of what batches have set aside, and says whether there may be more.
func (h History) Enter(ctx context.Context) (more bool, err error) {
	var waiting bool
	if err := h.Outbox.DB.QueryRow(ctx, `SELECT EXISTS (TABLE usage.new_samples) OR EXISTS (TABLE usage.new_attempts)`).Scan(&waiting); err != nil || !waiting {
		return false, err
	}
	err = h.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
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

func saveLedger(ctx context.Context, q database.Querier, ledger rule.Ledger) error {
	if len(ledger) == 0 {
		return nil
	}
	entries := slices.Collect(maps.Keys(ledger))
	_, err := q.Exec(ctx, `
		INSERT INTO usage.steps (backend, state, pools, model, team, began_at, milli_gpus, lag, width)
		SELECT *, interval '1 second' FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::timestamptz[], $7::bigint[], $8::bigint[])`,
		xslices.Map(entries, func(e rule.Entry) string { return e.Backend }),
		xslices.Map(entries, func(e rule.Entry) string { return e.State }),
		xslices.Map(entries, func(e rule.Entry) string { return e.Pools }),
		xslices.Map(entries, func(e rule.Entry) string { return e.Model }),
		xslices.Map(entries, func(e rule.Entry) string { return e.Team }),
		xslices.Map(entries, func(e rule.Entry) time.Time { return time.Unix(e.Unix, 0) }),
		xslices.Map(entries, func(e rule.Entry) int64 { return int64(ledger[e].GPUs) }),
		xslices.Map(entries, func(e rule.Entry) int64 { return ledger[e].Lag }))
	return err
}

// RollUp is a step of the chore that merges the ledger's rows as they age, and folds those that are
// no longer kept into an opening balance.
func (h History) RollUp(ctx context.Context, tx *outbox.Tx, _ []string) ([]string, error) {
	backends, edges, err := h.offlineEdges(ctx)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for _, r := range slices.Backward(timeline.Resolutions) {
		// No row spans the start or end of an offline period, so that gaps can be cut out exactly.
		var rolled int
		if err := tx.QueryRow(ctx, `
			WITH taken AS (
				DELETE FROM usage.steps WHERE ctid = ANY (ARRAY(
					SELECT ctid FROM usage.steps WHERE width = ANY ($6) AND began_at < $2 ORDER BY began_at LIMIT $3)) RETURNING *
			), edges AS (
				SELECT backend, array_agg(edge ORDER BY edge) AS times FROM unnest($4::text[], $5::timestamptz[]) k (backend, edge) GROUP BY backend
			), merged AS (
				INSERT INTO usage.steps (backend, state, pools, model, team, began_at, width, milli_gpus, lag)
				SELECT backend, state, pools, model, team, start, $1, sum(milli_gpus), sum(lag) FROM (
					SELECT backend, state, pools, model, team, start, milli_gpus,
						lag + milli_gpus * round(extract(epoch FROM began_at - start) * 1000000) AS lag
					FROM taken LEFT JOIN edges USING (backend),
						greatest(date_bin($1, began_at, 'epoch'), times[width_bucket(began_at, times)]) start
				) moved GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(milli_gpus) <> 0 OR sum(lag) <> 0
			) SELECT count(*) FROM taken`,
			r.Width, now.Add(-r.Age).Truncate(r.Width), rolledPerStep, backends, edges, finerThan(r.Width)).Scan(&rolled); err != nil {
			return nil, err
		}
		if rolled == rolledPerStep {
			return []string{"more"}, nil
		}
	}
	_, err = tx.Exec(ctx, `
		WITH taken AS (DELETE FROM usage.steps WHERE width = $1 AND began_at < $2 RETURNING *)
		INSERT INTO usage.steps (backend, state, pools, model, team, began_at, width, milli_gpus, lag)
		SELECT backend, state, pools, model, team, $2, $1, sum(milli_gpus), 0 FROM taken GROUP BY 1, 2, 3, 4, 5 HAVING sum(milli_gpus) <> 0`,
		timeline.Day, now.Add(-h.Keep).Truncate(timeline.Day))
	return nil, err
}

func finerThan(width time.Duration) []time.Duration {
	widths := []time.Duration{time.Second}
	for _, r := range timeline.Resolutions {
		if r.Width < width {
			widths = append(widths, r.Width)
		}
	}
	return widths
}

func (h History) offlineEdges(ctx context.Context) (backends []string, edges []time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	offline, err := h.NodeState.ListOfflinePeriods(ctx, &musterv1.ListOfflinePeriodsRequest{}, anySize)
	if err != nil {
		return nil, nil, fmt.Errorf("ask node-state: %w", err)
	}
	for _, p := range offline.GetPeriods() {
		backends, edges = append(backends, p.GetBackend()), append(edges, p.GetStartTime().AsTime())
		if end := p.GetEndTime(); end != nil {
			backends, edges = append(backends, p.GetBackend()), append(edges, end.AsTime())
		}
	}
	return backends, edges, nil
}
