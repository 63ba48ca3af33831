// Package incident holds what task-failure and api both know of failures: their classes, and how
// to read the views of incidents and silences.
package incident

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/record"
)

// Columns are those of taskfailure.v1_incidents that Scan reads.
const Columns = `id, backend, started_at, ended_at, classes, cardinality(nodes), lost_nodes, tasks, workflows,
	nodes[:100], teams[:100], gpu_hours_lost, silenced, workloads[:100], resolved_at`

// Scan reads a row of Columns.
func Scan(scan func(targets ...any) error) (*musterv1.Incident, error) {
	var (
		i                        musterv1.Incident
		started, ended, resolved time.Time
	)
	err := scan(&i.Id, &i.Backend, database.TimeInto(&started), database.TimeInto(&ended), &i.Classes,
		&i.NodeCount, &i.LostNodeCount, &i.TaskCount, &i.WorkflowCount, &i.Nodes, &i.Teams, &i.GpuHoursLost, &i.Silenced,
		&i.Workloads, database.TimeInto(&resolved))
	i.StartedAt, i.EndedAt, i.ResolvedAt = record.Timestamp(started), record.Timestamp(ended), record.Timestamp(resolved)
	i.Summary = summary(&i)
	return &i, err
}

func summary(i *musterv1.Incident) string {
	lost, failed := counted(i.GetLostNodeCount(), "node")+" lost", counted(i.GetTaskCount(), "task")+" failed"
	switch degraded := i.GetNodeCount() - i.GetLostNodeCount(); {
	case i.GetTaskCount() == 0 && i.GetLostNodeCount() == 0:
		return counted(degraded, "node") + " lost GPUs"
	case i.GetTaskCount() == 0 && degraded > 0:
		return lost + ", " + counted(degraded, "other node") + " lost GPUs"
	case i.GetTaskCount() == 0:
		return lost
	case i.GetLostNodeCount() > 0:
		return lost + ", " + failed
	case i.GetNodeCount() > 0:
		return failed + " on " + counted(i.GetNodeCount(), "node")
	}
	return failed
}

func counted(n int32, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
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
	s.StartsAt, s.EndsAt = record.Timestamp(starts), record.Timestamp(ends)
	return &s, err
}

// WorkloadOf names what a task belongs to as people know it: by its top owner, or else its pod or workflow.
func WorkloadOf(t *musterv1.Task) string {
	name := cmp.Or(t.GetPodName(), t.GetWorkflowUuid(), t.GetTaskUuid())
	if t.GetOwnerName() != "" {
		name = strings.TrimPrefix(t.GetOwnerKind()+"/"+t.GetOwnerName(), "/")
	}
	return strings.TrimPrefix(t.GetNamespace()+"/"+name, "/")
}
