package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/rule"
)

type keyedAttempt struct {
	backend, taskUUID string
	retryID           int32
	rule.Attempt
}

func setAsideAttempts(statements *pgx.Batch, changes []*musterv1.TaskChange) {
	var attempts []keyedAttempt
	for _, change := range changes {
		task := change.GetTask()
		since := fleet.HoldsSince(task)
		if since == nil {
			continue
		}
		gpus, _ := resources.GPUsIn(task.GetRequests())
		attempt := rule.Attempt{
			Revision: change.GetRevision(), Team: safetext.Shorten(safetext.Clean(task.GetTeam()), report.MaxNameBytes),
			GPUs: gpus, Started: since.AsTime(),
		}
		if finished := task.GetFinishedAt(); finished != nil {
			attempt.Finished = finished.AsTime()
		}
		attempts = append(attempts, keyedAttempt{task.GetBackend(), task.GetTaskUuid(), task.GetRetryId(), attempt})
	}
	if len(attempts) == 0 {
		return
	}
	statements.Queue(`
		INSERT INTO usage.new_attempts
		SELECT * FROM unnest($1::text[], $2::text[], $3::int[], $4::bigint[], $5::text[], $6::bigint[], $7::timestamptz[], $8::timestamptz[])`,
		xslices.Map(attempts, func(a keyedAttempt) string { return a.backend }),
		xslices.Map(attempts, func(a keyedAttempt) string { return a.taskUUID }),
		xslices.Map(attempts, func(a keyedAttempt) int32 { return a.retryID }),
		xslices.Map(attempts, func(a keyedAttempt) int64 { return a.Revision }),
		xslices.Map(attempts, func(a keyedAttempt) string { return a.Team }),
		xslices.Map(attempts, func(a keyedAttempt) int64 { return int64(a.GPUs) }),
		xslices.Map(attempts, func(a keyedAttempt) time.Time { return a.Started }),
		xslices.Map(attempts, func(a keyedAttempt) database.Time { return database.Time(a.Finished) }))
}

// enterAttempts enters some of the task-changes that were set aside.
// Within one statement, usage.attempts still reads as it was before the insert.
func enterAttempts(ctx context.Context, q database.Querier, ledger rule.Ledger) error {
	var (
		backend       string
		before, after rule.Attempt
	)
	return database.Each(ctx, q, `
		WITH taken AS (
			DELETE FROM usage.new_attempts WHERE ctid = ANY (ARRAY(SELECT ctid FROM usage.new_attempts LIMIT $1)) RETURNING *
		), newest AS (
			SELECT DISTINCT ON (backend, task_uuid, retry_id) * FROM taken ORDER BY backend, task_uuid, retry_id, revision DESC
		), saved AS (
			INSERT INTO usage.attempts AS a TABLE newest
			ON CONFLICT (backend, task_uuid, retry_id) DO UPDATE SET revision = excluded.revision, team = excluded.team,
				milli_gpus = excluded.milli_gpus, started_at = excluded.started_at, finished_at = excluded.finished_at, recorded_at = now()
			WHERE excluded.revision > a.revision
		)
		SELECT n.backend, n.revision, n.team, n.milli_gpus, n.started_at, n.finished_at,
			coalesce(a.revision, n.revision - 1), coalesce(a.team, ''), coalesce(a.milli_gpus, 0), a.started_at, a.finished_at
		FROM newest n LEFT JOIN usage.attempts a USING (backend, task_uuid, retry_id)`,
		[]any{perPass},
		[]any{
			&backend, &after.Revision, &after.Team, &after.GPUs, &after.Started, database.TimeInto(&after.Finished),
			&before.Revision, &before.Team, &before.GPUs, database.TimeInto(&before.Started), database.TimeInto(&before.Finished),
		},
		func() error {
			if after.Revision > before.Revision {
				ledger.ReviseAttempt(backend, before, after)
			}
			return nil
		})
}
