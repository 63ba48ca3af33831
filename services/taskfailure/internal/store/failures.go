package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
)

// maxFailureMessage is how much of a message is kept for as long as its incident.
const maxFailureMessage = 1 << 10

// A failureRow's JSON names are the columns of its table. With no class, it withdraws a failure.
type failureRow struct {
	Backend   string       `json:"backend"`
	Node      string       `json:"node"`
	TaskUUID  string       `json:"task_uuid,omitempty"`
	RetryID   *int32       `json:"retry_id"`
	FailedAt  time.Time    `json:"failed_at"`
	Class     string       `json:"class,omitempty"`
	Event     string       `json:"node_event,omitempty"`
	EventAt   time.Time    `json:"node_event_at,omitzero"`
	GroupedAt time.Time    `json:"grouped_at,omitzero"`
	Counts    failure.When `json:"counts"`
	Workflow  string       `json:"workflow_uuid"`
	Workload  string       `json:"workload"`
	Team      string       `json:"team"`
	Image     string       `json:"image"`
	Message   string       `json:"message"`
	GPUHours  *float64     `json:"gpu_hours"`
}

func (r *failureRow) blame(b rule.Blame) {
	r.Class, r.Event, r.EventAt, r.GroupedAt, r.Counts = b.Class, b.Event, b.EventAt, b.GroupedAt, b.Counts
}

// queueFailures leaves the rows for Incidents.Settle to group. key is what makes a row unique.
func queueFailures(statements *pgx.Batch, key string, rows []failureRow) {
	const columns = `backend, node, task_uuid, retry_id, failed_at, class, node_event, node_event_at, grouped_at, counts,
		workflow_uuid, workload, team, image, message, gpu_hours`
	if len(rows) > 0 {
		statements.Queue(`
			INSERT INTO taskfailure.failures (`+columns+`)
			SELECT `+columns+` FROM jsonb_populate_recordset(NULL::taskfailure.failures, $1)
			ON CONFLICT `+key+` DO UPDATE SET
				node = excluded.node, failed_at = excluded.failed_at, class = excluded.class, node_event = excluded.node_event,
				node_event_at = excluded.node_event_at, grouped_at = excluded.grouped_at, counts = excluded.counts,
				workflow_uuid = excluded.workflow_uuid, workload = excluded.workload, team = excluded.team, image = excluded.image,
				message = excluded.message, gpu_hours = excluded.gpu_hours, recorded_at = now(), settled = false`, rows)
	}
}

// queueTaskFailures notes the attempts that have failed or no longer have, and has their nodes' flags
// looked at if a success may have come before one.
func queueTaskFailures(statements *pgx.Batch, attempts []*attempt) {
	var (
		rows      []failureRow
		succeeded []fleet.NodeKey
	)
	for _, a := range attempts {
		if a.Outcome.Status == report.Completed {
			succeeded = append(succeeded, a.nodeKey())
		}
		if !a.failureChanged {
			continue
		}
		task := a.Task()
		row := failureRow{
			Backend: a.Backend, Node: a.Node, TaskUUID: a.TaskUUID, RetryID: &a.RetryID, FailedAt: a.Outcome.FinishedAt,
			Workflow: task.GetWorkflowUuid(), Workload: fleet.WorkloadOf(task), Team: task.GetTeam(), Image: task.GetImage(),
			Message: safetext.Shorten(task.GetMessage(), maxFailureMessage), GPUHours: rule.GPUHours(task),
		}
		row.blame(a.Blame)
		rows = append(rows, row)
	}
	queueFailures(statements, "(backend, task_uuid, retry_id)", rows)
	if len(succeeded) > 0 {
		statements.Queue(`
			INSERT INTO taskfailure.suspects (backend, hostname)
			SELECT backend, hostname FROM taskfailure.flags
			WHERE cleared_at IS NULL AND (backend, hostname) IN (SELECT * FROM unnest($1::text[], $2::text[])) ON CONFLICT DO NOTHING`,
			nodeColumns(succeeded)...)
	}
}

func nodeColumns(nodes []fleet.NodeKey) []any {
	return []any{
		xslices.Map(nodes, func(k fleet.NodeKey) string { return k.Backend }),
		xslices.Map(nodes, func(k fleet.NodeKey) string { return k.Hostname }),
	}
}

// saveNodeFailures gives a failure to each of the backend's episodes that is due and is a fault, and
// takes it from those that no longer are. It says whether more may be due.
func saveNodeFailures(ctx context.Context, tx *outbox.Tx, backend string) (more bool, err error) {
	type due struct {
		Row      episodeRow
		HasEntry bool
	}
	episodes, err := database.Collect[due](ctx, tx, `
		UPDATE taskfailure.episodes e SET due_at = NULL WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM taskfailure.episodes WHERE backend = $1 AND due_at <= now() ORDER BY due_at LIMIT $2))
		RETURNING to_json(e), condition = '' AND EXISTS (
			SELECT FROM taskfailure.failures f WHERE (f.backend, f.node, f.failed_at) = (e.backend, e.hostname, e.began_at) AND f.task_uuid IS NULL)`,
		backend, failuresPerTransaction)
	if err != nil || len(episodes) == 0 {
		return false, err
	}
	var (
		rows       []failureRow
		statements pgx.Batch
		outOfGrace []moment
	)
	for _, e := range episodes {
		if e.Row.Grace > 0 {
			outOfGrace = append(outOfGrace, moment{fleet.NodeKey{Backend: backend, Hostname: e.Row.Hostname}, e.Row.BeganAt})
		}
		row := failureRow{Backend: backend, Node: e.Row.Hostname, FailedAt: e.Row.BeganAt}
		if row.blame(rule.BlameOf(e.Row.Episode)); row.Class != "" || e.HasEntry {
			rows = append(rows, row)
		}
	}
	if err := judgeAgain(ctx, tx, outOfGrace); err != nil {
		return false, err
	}
	// An episode's end may also resolve the incidents of the tasks that it is behind.
	statements.Queue(`
		UPDATE taskfailure.failures SET settled = false WHERE id = ANY (ARRAY(
			SELECT f.id FROM jsonb_populate_recordset(NULL::taskfailure.episodes, $1) e, LATERAL (
				SELECT id FROM taskfailure.failures
				WHERE (backend, node, node_event_at) = (e.backend, e.hostname, e.began_at) AND task_uuid IS NOT NULL AND incident_id IS NOT NULL
				OFFSET 0) f))`,
		xslices.Map(episodes, func(e due) episodeRow { return e.Row }))
	queueFailures(&statements, "(backend, node, failed_at) WHERE task_uuid IS NULL", rows)
	// An outage that turns out to have begun at another moment keeps its incident, and so is not told twice.
	statements.Queue(`
		UPDATE taskfailure.failures f SET incident_id = old.incident_id
		FROM taskfailure.failures old
		WHERE old.backend = $1 AND NOT old.settled AND old.task_uuid IS NULL AND old.class IS NULL AND old.incident_id IS NOT NULL
			AND f.id = (
				SELECT id FROM taskfailure.failures
				WHERE (backend, node) = (old.backend, old.node) AND task_uuid IS NULL AND class IS NOT NULL AND failed_at < old.failed_at
				ORDER BY failed_at DESC LIMIT 1)
			AND f.incident_id IS NULL`, backend)
	return len(episodes) == failuresPerTransaction, tx.SendBatch(ctx, &statements).Close()
}
