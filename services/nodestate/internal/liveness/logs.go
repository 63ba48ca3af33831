package liveness

import (
	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/database"
)

// Limits on agents' logs.
const (
	keptLogsPerBackend = 1000
	maxLogBytes        = 8 << 10
)

// queueLogs stores the lines that agents have logged, and forgets their backends' oldest ones.
func queueLogs(statements *pgx.Batch, logs []report.Report) {
	if len(logs) == 0 {
		return
	}
	rows := database.RowsOf(logs, func(row *database.Row, r report.Report) {
		line := r.Message.GetLogging()
		row.Text("backend", r.Backend)
		// A line that is sent again has the same identity, so it is stored once.
		row.Text("identity", fleet.ChangeID(r.Message.GetUuid(), r.Message.GetTimestamp(), line.GetText()))
		row.Time("logged_at", r.Time)
		row.Text("level", line.GetType().String())
		row.Text("text", safetext.Shorten(line.GetText(), maxLogBytes))
		row.Text("workflow_uuid", safetext.Shorten(line.GetWorkflowUuid(), report.MaxNameBytes))
	})
	rows.Queue(statements, `INSERT INTO nodestate.agent_logs {values} ORDER BY backend, identity ON CONFLICT DO NOTHING`)

	backends := xslices.Map(logs, func(r report.Report) string { return r.Backend })
	statements.Queue(`
		DELETE FROM nodestate.agent_logs WHERE (backend, identity) IN (
			SELECT backend, identity FROM (
				SELECT backend, identity, row_number() OVER (PARTITION BY backend ORDER BY logged_at DESC, identity) AS age
				FROM nodestate.agent_logs WHERE backend = ANY(@backends)
			) ranked WHERE age > @kept)`,
		database.Args{"backends": backends, "kept": keptLogsPerBackend})
}
