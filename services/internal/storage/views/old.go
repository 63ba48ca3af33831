package views

import (
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/storage/database"
)

// IncidentColumns are those of taskfailure.v1_incidents that ScanIncident reads.
const IncidentColumns = `id, backend, started_at, ended_at, classes, cardinality(nodes), lost_nodes, tasks, workflows,
	nodes[:100], teams[:100], gpu_hours_lost, silenced, workloads[:100], resolved_at`

// ScanIncident reads a row of IncidentColumns.
func ScanIncident(scan func(targets ...any) error) (*musterv1.Incident, error) {
	var (
		i                        musterv1.Incident
		started, ended, resolved time.Time
	)
	err := scan(&i.Id, &i.Backend, database.TimeInto(&started), database.TimeInto(&ended), &i.Classes,
		&i.NodeCount, &i.LostNodeCount, &i.TaskCount, &i.WorkflowCount, &i.Nodes, &i.Teams, &i.GpuHoursLost, &i.Silenced,
		&i.Workloads, database.TimeInto(&resolved))
	i.StartedAt, i.EndedAt, i.ResolvedAt = times.ToProto(started), times.ToProto(ended), times.ToProto(resolved)
	i.Summary = failure.Summary(&i)
	return &i, err
}

// SilenceColumns are those of taskfailure.v1_silences that ScanSilence reads.
const SilenceColumns = "id, backend, node, reason, created_by, starts_at, ends_at"

// ScanSilence reads a row of SilenceColumns.
func ScanSilence(scan func(targets ...any) error) (*musterv1.Silence, error) {
	var (
		s            musterv1.Silence
		starts, ends time.Time
	)
	err := scan(&s.Id, &s.Backend, &s.Node, &s.Reason, &s.CreatedBy, database.TimeInto(&starts), database.TimeInto(&ends))
	s.StartsAt, s.EndsAt = times.ToProto(starts), times.ToProto(ends)
	return &s, err
}
