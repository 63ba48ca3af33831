// Package incident holds what task-failure and api both know of failures: their classes, and how
// to read the views of incidents and silences.
package incident

import (
	"fmt"
	"slices"
	"strings"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/record"
)

// Classes of failure.
const (
	NodeLost    = "node_lost"
	Evicted     = "evicted"
	OutOfMemory = "out_of_memory"
	Preempted   = "preempted"
	Image       = "image"
	Backend     = "backend"
	Task        = "task"
)

// Classes lists them all.
var Classes = []string{NodeLost, Evicted, OutOfMemory, Preempted, Image, Backend, Task}

// CheckClasses refuses a name that is not a class.
func CheckClasses(names ...string) error {
	for _, name := range names {
		if !slices.Contains(Classes, name) {
			return fmt.Errorf("failure class %.64q is unknown; use one of %s", name, strings.Join(Classes, ", "))
		}
	}
	return nil
}

// Columns are those of taskfailure.v1_incidents that Scan reads.
const Columns = `id, backend, started_at, ended_at, classes, cardinality(nodes), lost_nodes, tasks, workflows,
	nodes[:100], teams[:100], gpu_hours_lost, silenced`

// Scan reads a row of Columns.
func Scan(scan func(targets ...any) error) (*musterv1.Incident, error) {
	var (
		i              musterv1.Incident
		started, ended time.Time
	)
	err := scan(&i.Id, &i.Backend, database.TimeInto(&started), database.TimeInto(&ended), &i.Classes,
		&i.NodeCount, &i.LostNodeCount, &i.TaskCount, &i.WorkflowCount, &i.Nodes, &i.Teams, &i.GpuHoursLost, &i.Silenced)
	i.StartedAt, i.EndedAt, i.Summary = record.Timestamp(started), record.Timestamp(ended), summary(&i)
	return &i, err
}

func summary(i *musterv1.Incident) string {
	lost, failed := counted(i.GetLostNodeCount(), "node")+" lost", counted(i.GetTaskCount(), "task")+" failed"
	switch {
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
