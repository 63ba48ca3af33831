package store

import (
	"context"
	"maps"
	"slices"
	"time"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
)

func attemptName(ref *operatorpb.AttemptRef) string {
	return rule.Key{TaskUUID: ref.GetTaskUuid(), RetryID: ref.GetRetryId()}.InBackend()
}

// loadUnlisted checks attempts against their backend's inventory, if their reports may all be older.
func (s *attemptSet) loadUnlisted(ctx context.Context, q database.Querier, updates []report.Report) error {
	newest := map[rule.Key]time.Time{}
	for key, a := range s.attempts {
		if a.Finish == nil {
			newest[key] = a.LastAt
		}
	}
	for _, r := range updates {
		if at, unfinished := newest[keyOf(r)]; unfinished {
			newest[keyOf(r)] = times.Latest(at, r.Time)
		}
	}
	keys := slices.Collect(maps.Keys(newest))
	var (
		key     rule.Key
		takenAt time.Time
	)
	return database.Each(ctx, q, `
		WITH older AS (
			SELECT k.*, i.taken_at FROM unnest($1::text[], $2::text[], $3::int[], $4::timestamptz[]) k (backend, task_uuid, retry_id, newest)
			JOIN taskfailure.inventories i USING (backend) WHERE k.newest < i.taken_at
		), unlisted AS (
			SELECT backend, (task_uuid || '/' || retry_id) COLLATE "C" AS name FROM older
			EXCEPT SELECT backend, unnest(attempts) FROM taskfailure.inventories WHERE backend IN (SELECT backend FROM older)
		)
		SELECT backend, split_part(name, '/', 1), split_part(name, '/', 2)::int, i.taken_at
		FROM unlisted JOIN taskfailure.inventories i USING (backend)`,
		[]any{
			xslices.Map(keys, backendOf), xslices.Map(keys, taskOf), xslices.Map(keys, retryOf),
			xslices.Map(keys, func(k rule.Key) time.Time { return newest[k] }),
		},
		[]any{&key.Backend, &key.TaskUUID, &key.RetryID, database.TimeInto(&takenAt)},
		func() error {
			s.unlisted[key] = takenAt
			return nil
		})
}

// JudgeInventory ends the unfinished attempts that a task inventory lacks, and takes back the
// vanishing of those that it has.
func JudgeInventory(ctx context.Context, tx *outbox.Tx, inv inventory.Inventory) error {
	if err := tx.Lock(ctx, []string{inv.Backend}); err != nil {
		return err
	}
	if newest, err := keepInventory(ctx, tx, inv); err != nil || !newest {
		return err
	}
	back, err := database.Collect[rule.Key](ctx, tx, `
		SELECT backend, task_uuid, retry_id FROM taskfailure.attempts
		WHERE backend = $1 AND cause = 'pod_vanished' AND task_uuid || '/' || retry_id = ANY($2)`, inv.Backend, inv.Entries)
	if err == nil {
		err = revise(ctx, tx, back, func(_ *attemptSet, a *attempt) { a.Reappear(inv.TakenAt) })
	}
	if err != nil {
		return err
	}
	keys, err := database.Collect[rule.Key](ctx, tx, `
		SELECT backend, task_uuid, retry_id FROM taskfailure.attempts
		WHERE backend = $1 AND finished_at IS NULL AND last_reported_at < $2 AND task_uuid || '/' || retry_id <> ALL($3)`,
		inv.Backend, inv.TakenAt, inv.Entries)
	if err != nil {
		return err
	}
	return confirm(ctx, tx, keys, func(_ *attemptSet, a *attempt) *rule.Loss { return a.LossByInventory(inv.TakenAt) })
}

func keepInventory(ctx context.Context, q database.Querier, inv inventory.Inventory) (newest bool, err error) {
	kept, err := q.Exec(ctx, `
		INSERT INTO taskfailure.inventories AS i (backend, taken_at, inventory_id, attempts) VALUES ($1, $2, $3, $4)
		ON CONFLICT (backend) DO UPDATE SET taken_at = $2, inventory_id = $3, attempts = $4
		WHERE i.taken_at < $2 AND NOT ($5 AND i.inventory_id = $3)`, inv.Backend, inv.TakenAt, inv.ID, inv.Entries, inv.Restamped)
	return kept.RowsAffected() > 0, err
}

// Retire ends all of a backend's unfinished attempts, and counts them. It leaves an empty inventory
// to end any whose report is still on its way.
func Retire(ctx context.Context, tx *outbox.Tx, backend string) (int, error) {
	if err := tx.Lock(ctx, []string{backend}); err != nil {
		return 0, err
	}
	keys, err := database.Collect[rule.Key](ctx, tx, `
		SELECT backend, task_uuid, retry_id FROM taskfailure.attempts WHERE backend = $1 AND finished_at IS NULL`, backend)
	if err != nil {
		return 0, err
	}
	now := now()
	if err := confirm(ctx, tx, keys, func(set *attemptSet, a *attempt) *rule.Loss {
		return rule.Earlier(set.suspected(a), a.LossByRetiring(now))
	}); err != nil {
		return 0, err
	}
	_, err = keepInventory(ctx, tx, inventory.Inventory{Backend: backend, TakenAt: now, Entries: []string{}})
	return len(keys), err
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
