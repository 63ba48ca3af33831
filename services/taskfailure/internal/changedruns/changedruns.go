// Package changedruns is the queue of the runs that must be judged again. The path of reports only adds
// to it, so that a report never waits for its run's other members to be read.
package changedruns

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/episodes"
)

// A Run has changed.
type Run struct {
	Backend, ID string
	// Since is when the oldest of its changed members was created.
	Since time.Time
	// Urgent is set if the change may make peers of its members.
	Urgent bool
}

// LastLaunch is a change to none of a run's members, so only those that say what state it is in are read again.
func LastLaunch(backend, id string) Run {
	return Run{Backend: backend, ID: id, Since: time.Now().AddDate(1, 0, 0)}
}

// add is an SQL statement around a query for backend, id, since and urgent, which may repeat a run.
func add(query string) string {
	return `
		INSERT INTO taskfailure.changed_runs AS c (backend, id, since, urgent)
		SELECT backend, id, min(since), bool_or(urgent) FROM (` + query + `) changed GROUP BY backend, id
		ON CONFLICT (backend, id) DO UPDATE SET since = least(c.since, excluded.since), urgent = c.urgent OR excluded.urgent
		WHERE excluded.since < c.since OR excluded.urgent > c.urgent`
}

// Queue adds runs, whose backends must be locked.
func Queue(statements *pgx.Batch, runs []Run) {
	Rows(runs).Queue(statements, add(`SELECT * FROM {rows} k`))
}

// Rows has the columns backend, id, since and urgent.
func Rows(runs []Run) *database.Rows {
	return database.RowsOf(runs, func(row *database.Row, r Run) {
		row.Text("backend", r.Backend)
		row.Text("id", r.ID)
		row.TimeNotNull("since", r.Since)
		row.Bool("urgent", r.Urgent)
	})
}

// AddOnNodes adds the runs that had a member on each node, from reach before its moment or later. The backends must be locked.
func AddOnNodes(ctx context.Context, q database.Querier, moments []episodes.Moment, reach time.Duration) error {
	return episodes.MomentRows(moments).With(database.Args{"reach": reach}).Exec(ctx, q, add(`
		SELECT a.backend, a.run_id AS id, a.created_at AS since, a.details ? 'rank' AS urgent
		FROM {rows} k JOIN taskfailure.attempts a ON (a.backend, a.node) = (k.backend, k.hostname)
		WHERE a.run_id IS NOT NULL AND coalesce(a.finished_at, 'infinity') >= k.at - @reach::interval`))
}

// Due is now if any run has changed.
var Due = owner.Due{SQL: `SELECT now() FROM taskfailure.changed_runs LIMIT 1`}

// Backends lists those that have changed runs.
func Backends(ctx context.Context, q database.Querier, onlyUrgent bool) ([]string, error) {
	return database.Values[string](ctx, q, `SELECT DISTINCT backend FROM taskfailure.changed_runs WHERE urgent >= $1`, onlyUrgent)
}

// Peek returns some of a locked backend's runs, which stay in the queue until QueueDone.
func Peek(ctx context.Context, q database.Querier, backend string, onlyUrgent bool, limit int) ([]Run, error) {
	return database.Structs[Run](ctx, q, `
		SELECT backend, id, since, urgent FROM taskfailure.changed_runs WHERE backend = $1 AND urgent >= $2 ORDER BY number LIMIT $3`,
		backend, onlyUrgent, limit)
}

// QueueDone takes a backend's runs out of the queue.
func QueueDone(statements *pgx.Batch, backend string, ids []string) {
	statements.Queue(`DELETE FROM taskfailure.changed_runs WHERE backend = $1 AND id = ANY($2)`, backend, ids)
}
