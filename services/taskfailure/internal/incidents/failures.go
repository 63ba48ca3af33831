package incidents

import (
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/model/failure"
)

// A Failure is a failed attempt or, with no task, a node's fault. With no class, it withdraws the
// failure. Its JSON names are the columns of its table, and what it omits is NULL.
type Failure struct {
	Backend  string    `json:"backend"`
	Node     string    `json:"node"`
	TaskUUID string    `json:"task_uuid,omitempty"`
	RetryID  *int32    `json:"retry_id"`
	FailedAt time.Time `json:"failed_at"`
	Class    string    `json:"class,omitempty"`
	// Event and EventAt are how and when the node's episode behind the failure began, if there is one.
	Event   string    `json:"node_event,omitempty"`
	EventAt time.Time `json:"node_event_at,omitzero"`
	// GroupedAt is zero for a failure that belongs in no incident.
	GroupedAt time.Time `json:"grouped_at,omitzero"`
	// Counts is how the failure counts against its node.
	Counts   failure.When `json:"counts"`
	Workflow string       `json:"workflow_uuid"`
	Workload string       `json:"workload"`
	Team     string       `json:"team"`
	Image    string       `json:"image"`
	Message  string       `json:"message"`
	GPUHours *float64     `json:"gpu_hours"`
}

// QueueTaskFailures saves failures of attempts, whose backends must be locked, for the Grouper to group.
func QueueTaskFailures(statements *pgx.Batch, failures []Failure) {
	queueFailures(statements, "(backend, task_uuid, retry_id)", failures)
}

func queueNodeFailures(statements *pgx.Batch, failures []Failure) {
	queueFailures(statements, "(backend, node, failed_at) WHERE task_uuid IS NULL", failures)
}

func queueFailures(statements *pgx.Batch, uniqueKey string, failures []Failure) {
	if len(failures) == 0 {
		return
	}
	const updated = `node, failed_at, class, node_event, node_event_at, grouped_at, counts,
		workflow_uuid, workload, team, image, message, gpu_hours`
	const inserted = `backend, task_uuid, retry_id, ` + updated
	statements.Queue(`
		INSERT INTO taskfailure.failures (`+inserted+`)
		SELECT `+inserted+` FROM jsonb_populate_recordset(NULL::taskfailure.failures, $1)
		ON CONFLICT `+uniqueKey+` DO UPDATE SET
			(`+updated+`) = (SELECT `+updated+` FROM (SELECT excluded.*) new), recorded_at = now(), settled = false`, failures)
}
