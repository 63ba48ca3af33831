package liveness

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// RecordGaps stores the notices in a batch that a consumer found records missing from a topic.
//
// What was lost must be sent again. For a topic of reports, gateways ask the agents once GetDirectives
// gives them a new time. For node-changes it is up to the caller, which is told of each new notice once.
// task-failure and devices have their own notices of gaps in what they publish.
func RecordGaps(ctx context.Context, q database.Querier, reports []report.Report) (lostNodeChanges bool, err error) {
	var gaps []report.Report
	for _, r := range reports {
		if r.Gap != nil {
			gaps = append(gaps, r)
		}
	}
	// Rows are written in key order, so that replicas cannot deadlock.
	slices.SortStableFunc(gaps, func(a, b report.Report) int { return strings.Compare(a.Gap.GetTopic(), b.Gap.GetTopic()) })
	for _, r := range gaps {
		written, err := q.Exec(ctx, `
			INSERT INTO nodestate.losses AS l (topic, noticed_at) VALUES (@topic, @noticed_at)
			ON CONFLICT (topic) DO UPDATE SET noticed_at = @noticed_at WHERE l.noticed_at < @noticed_at`,
			database.Args{"topic": r.Gap.GetTopic(), "noticed_at": r.Received})
		if err != nil {
			return false, err
		}
		// The lost records of backends may have included a notice about node-changes.
		topic := registry.Topic(r.Gap.GetTopic())
		if written.RowsAffected() > 0 && (topic == registry.NodeChangesTopic || topic == registry.BackendsTopic) {
			lostNodeChanges = true
		}
	}
	return lostNodeChanges, nil
}

// queueReportsLostAt reads when agents' reports were last found to be missing, if ever. Agents keep no
// readings of GPUs, so a loss of those does not count.
func queueReportsLostAt(queries *pgx.Batch, at **timestamppb.Timestamp) {
	resent := []string{string(registry.NodesTopic), string(registry.UsageTopic), string(registry.TasksTopic), string(registry.BackendsTopic)}
	queries.Queue(`SELECT max(noticed_at) FROM nodestate.losses WHERE topic = ANY($1)`, resent).
		QueryRow(func(row pgx.Row) error { return row.Scan(database.TimestampInto(at)) })
}
