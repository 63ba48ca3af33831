package store

import (
	"context"
	"encoding/json"
	"time"

	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/taskfailure/internal/rule"
)

// maxFailureMessage is how much of a message is kept for as long as its incident.
const maxFailureMessage = 1 << 10

// saveFailures notes the attempts that have failed or no longer have, for Incidents.Settle to group.
func saveFailures(ctx context.Context, q database.Querier, attempts []*attempt) error {
	type row struct {
		Backend    string    `json:"backend"`
		Node       string    `json:"node"`
		TaskUUID   string    `json:"task_uuid"`
		RetryID    int32     `json:"retry_id"`
		FailedAt   time.Time `json:"failed_at"`
		Class      string    `json:"class,omitempty"`
		Grave      bool      `json:"grave"`
		Suspicious bool      `json:"suspicious"`
		Workflow   string    `json:"workflow_uuid"`
		Team       string    `json:"team"`
		Message    string    `json:"message"`
		GPUHours   *float64  `json:"gpu_hours"`
	}
	var rows []row
	for _, a := range attempts {
		if a.failureChanged {
			task, failure := a.Task(), a.Outcome.Failure()
			rows = append(rows, row{
				a.Backend, a.Node, a.TaskUUID, a.RetryID, a.Outcome.FinishedAt, failure.Class, failure.Grave, failure.Suspicious,
				task.GetWorkflowUuid(), task.GetTeam(), record.Shorten(task.GetMessage(), maxFailureMessage), rule.GPUHours(task),
			})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	encoded, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	const columns = "backend, node, task_uuid, retry_id, failed_at, class, grave, suspicious, workflow_uuid, team, message, gpu_hours"
	_, err = q.Exec(ctx, `
		INSERT INTO taskfailure.failures (`+columns+`)
		SELECT `+columns+` FROM jsonb_populate_recordset(NULL::taskfailure.failures, $1)
		ON CONFLICT (backend, task_uuid, retry_id) DO UPDATE SET
			node = excluded.node, failed_at = excluded.failed_at, class = excluded.class, grave = excluded.grave,
			suspicious = excluded.suspicious, workflow_uuid = excluded.workflow_uuid, team = excluded.team,
			message = excluded.message, gpu_hours = excluded.gpu_hours, recorded_at = now(), settled = false`, encoded)
	return err
}
