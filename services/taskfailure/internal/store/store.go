// Package store holds task-failure's SQL.
//
// Writers lock whole backends. An attempt's reports and its node's removal come on different
// partitions, so two replicas could otherwise each write one without seeing the other.
//
// A loss takes two steps. The batch that suggests it only puts the attempt in doubt. Judge confirms
// it later, once the tasks topic has been read as far as it went at that moment.
package store

import (
	"context"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
)

// A Store writes task-failure's tables.
type Store struct {
	// Doubts is raised when there is something for Judge to do.
	Doubts loop.Signal
	// Inventories is raised when one may be waiting to be judged.
	Inventories loop.Signal
}

// Apply writes a batch.
func (s Store) Apply(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
	removals := fleet.Removals(batch.NodeChanges)
	episodes := episodesIn(batch.NodeChanges)
	quarantined, err := quarantinedIn(ctx, tx, batch.NodeChanges)
	if err != nil {
		return err
	}
	var updates []report.Report
	backends := xslices.Map(episodes, func(e episodeRow) string { return e.Backend })
	for _, change := range quarantined {
		backends = append(backends, change.Backend)
	}
	for _, r := range removals {
		backends = append(backends, r.Backend)
	}
	for _, r := range batch.Reports {
		backends = append(backends, r.Backend)
		if r.Message.GetUpdatePod() != nil {
			updates = append(updates, r)
		} else if body := r.Message.GetTaskInventory(); body != nil {
			tx.AfterCommit(s.Inventories.Raise)
			entries := xslices.Map(body.GetAttempts(), attemptName)
			if err := inventory.AddPart(ctx, tx, r, body.GetPart(), true, entries); err != nil {
				return err
			}
		}
	}
	if len(backends) == 0 {
		return nil
	}
	if err := tx.Lock(ctx, backends); err != nil {
		return err
	}
	followQuarantines(&tx.Last, quarantined)
	if err := s.applyRemovals(ctx, tx, removals); err != nil {
		return err
	}
	if err := saveEpisodes(ctx, tx, episodes); err != nil {
		return err
	}
	if err := s.applyUpdates(ctx, tx, updates); err != nil {
		return err
	}
	return saveEvents(ctx, tx, batch.Reports)
}

// applyRemovals records them, and marks each attempt whose outcome one could change: as in doubt
// if it was there before, and as awaiting its node if it came after.
func (s Store) applyRemovals(ctx context.Context, tx *outbox.Tx, removals []fleet.Removal) error {
	if len(removals) == 0 {
		return nil
	}
	tx.AfterCommit(s.Doubts.Raise)
	_, err := tx.Exec(ctx, `
		WITH new AS (
			INSERT INTO taskfailure.removals (backend, hostname, removed_at, reason)
			SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::text[])
			ON CONFLICT DO NOTHING RETURNING backend, hostname, removed_at
		)
		UPDATE taskfailure.attempts a SET
			doubted_at = coalesce(a.doubted_at, CASE WHEN a.placed_at <= n.latest THEN clock_timestamp() END),
			awaiting_node_since = CASE WHEN a.placed_at > n.earliest THEN clock_timestamp() ELSE a.awaiting_node_since END
		FROM (SELECT backend, hostname, min(removed_at) AS earliest, max(removed_at) AS latest FROM new GROUP BY 1, 2) n
		WHERE (a.backend, a.node) = (n.backend, n.hostname)
			AND a.status <> 'COMPLETED' AND (a.finished_at IS NULL OR a.finished_at > n.earliest)`,
		xslices.Map(removals, func(r fleet.Removal) string { return r.Backend }),
		xslices.Map(removals, func(r fleet.Removal) string { return r.Hostname }),
		xslices.Map(removals, func(r fleet.Removal) database.Time { return database.Time(r.Time) }),
		xslices.Map(removals, func(r fleet.Removal) string { return r.Reason }))
	return err
}

func (s Store) applyUpdates(ctx context.Context, tx *outbox.Tx, updates []report.Report) error {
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
		a.Observe(r.Stamp, r.Message.GetUpdatePod())
		if set.settle(a); a.inDoubt {
			tx.AfterCommit(s.Doubts.Raise)
		}
	}
	return set.save(ctx, tx)
}

func keyOf(r report.Report) rule.Key {
	pod := r.Message.GetUpdatePod()
	return rule.Key{Backend: r.Backend, TaskUUID: pod.GetTaskUuid(), RetryID: pod.GetRetryId()}
}
