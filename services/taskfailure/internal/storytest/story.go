// Package storytest runs task-failure's subjects together on real PostgreSQL, without Kafka. A test
// tells a story of what happens in one backend, and then reads the published views.
package storytest

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/taskfailure/internal/attempts"
	"example.com/muster/services/taskfailure/internal/changedruns"
	"example.com/muster/services/taskfailure/internal/incidents"
	"example.com/muster/services/taskfailure/internal/runs"
	"example.com/muster/services/taskfailure/internal/schema"
	"example.com/muster/services/taskfailure/internal/server"
	"example.com/muster/services/taskfailure/internal/webhooks"
)

// Century is long enough for a story's times, which are fixed, to count as recent.
const Century = 100 * 365 * 24 * time.Hour

// Apply is the consumer's function.
var Apply = server.Apply(attempts.Writer{})

// NewTables returns task-failure's tables, empty.
func NewTables(t *testing.T) *ownertest.Tables {
	return ownertest.New(t, "taskfailure", schema.Migrations(), Apply)
}

// CaughtUp stands in for the wait for a topic.
func CaughtUp(context.Context) error { return nil }

// A Story is what happens in one backend. Its times are in seconds.
type Story struct {
	T       ownertest.T
	Tables  *ownertest.Tables
	Backend string
	// Settings may be changed as the story goes on.
	incidents.Settings
	NodeState NodeState

	// phases are what node-state would know of each node. All are ready before the story begins.
	phases   map[string][]timeline.Phase
	revision int64
}

// New begins a story in a backend of its own.
func New(t ownertest.T, tables *ownertest.Tables) *Story {
	s := &Story{T: t, Tables: tables, Backend: ownertest.NewBackend(), phases: map[string][]timeline.Phase{}}
	s.Window = 100 * time.Second
	s.Longest = time.Hour
	s.FreshFor = Century
	return s
}

// Runner returns a function that runs stories as subtests, in one database.
func Runner(t *testing.T) func(name string, test func(*Story)) {
	tables := NewTables(t)
	return func(name string, test func(*Story)) {
		t.Run(name, func(t *testing.T) { test(New(t, tables)) })
	}
}

// Tell writes each batch. It then confirms losses, judges runs, groups failures and queues messages.
func (s *Story) Tell(batches ...consume.Batch) {
	s.T.Helper()
	ctx := s.T.Context()
	for _, batch := range batches {
		ownertest.Must(s.T, s.Tables.Write(ctx, batch))
	}
	s.passIfDue(attempts.LossesDue, func(ctx context.Context) (bool, error) {
		return attempts.ConfirmLosses(ctx, s.Tables.Outbox, CaughtUp)
	})
	for more := true; more; {
		more = s.passIfDue(changedruns.Due, runs.Judge{Outbox: s.Tables.Outbox, CatchUp: CaughtUp}.Pass)
	}
	grouper := incidents.Grouper{Grouping: s.Grouping, Outbox: s.Tables.Outbox, Reclassify: attempts.Reclassify}
	for more := true; more; {
		more = s.passIfDue(incidents.GroupingDue, grouper.Pass)
	}
	// One pass says that an incident has opened or grown, and the next that it is over.
	for range 2 {
		s.passIfDue(s.Notifier().MessagesDue(), s.Notifier().QueueMessages)
	}
}

// IsDue says whether an agenda would wake a loop now.
func (s *Story) IsDue(due owner.Due) (is bool) {
	s.T.Helper()
	sql := `SELECT EXISTS (SELECT FROM (` + due.SQL + `) due (at) WHERE at <= now())`
	ownertest.Must(s.T, s.Tables.DB.QueryRow(s.T.Context(), sql, due.Args).Scan(&is))
	return is
}

// passIfDue skips a pass as the service would, so that a story fails if a Due misses work.
func (s *Story) passIfDue(due owner.Due, pass func(context.Context) (bool, error)) bool {
	s.T.Helper()
	if !s.IsDue(due) {
		return false
	}
	more, err := pass(s.T.Context())
	ownertest.Must(s.T, err)
	return more
}

// Pod reports a task that has two GPUs, and a workflow and a team to itself.
func (s *Story) Pod(at int, task, node, status string) consume.Batch {
	return s.Report(at, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdatePod{UpdatePod: &operatorpb.UpdatePodBody{
		TaskUuid:     task,
		WorkflowUuid: task,
		Team:         "team-" + task,
		Node:         node,
		Status:       status,
		Requests:     map[string]string{resources.NvidiaGPU: "2"},
	}}})
}

// Report is a batch of one message from the backend.
func (s *Story) Report(at int, m *operatorpb.ListenerMessage) (batch consume.Batch) {
	batch.Reports = append(batch.Reports, ownertest.Report(s.Backend, at, m))
	return batch
}

// NodeStates are the states that Node takes.
var NodeStates = map[string]timeline.Facts{
	"ready":     {Available: true, Allocatable: 8000},
	"unready":   {Unready: true, Allocatable: 8000},
	"cordoned":  {Cordoned: true, Allocatable: 8000},
	"reclaimed": {Available: true, Reclaimed: true, Allocatable: 8000},
	"pressure":  {Available: true, Allocatable: 8000, Pressures: "DiskPressure"},
	"short":     {Available: true, Allocatable: 7000},
	"no GPUs":   {Available: true},
	"deleted":   {Removal: fleet.RemovedByDelete},
	"silent":    {Removal: fleet.RemovedBySilence},
}

// Node is the change that node-state would publish on a report of a node's state.
func (s *Story) Node(at int, node, state string) consume.Batch {
	phases := s.phases[node]
	if phases == nil {
		phases = []timeline.Phase{{At: ownertest.At(-1), Facts: NodeStates["ready"]}}
	}
	before, _ := timeline.Checkpoint{}.Follow(timeline.Past{Phases: phases})
	i, repeat := slices.BinarySearchFunc(phases, ownertest.At(at), func(p timeline.Phase, t time.Time) int { return p.At.Compare(t) })
	if !repeat {
		phases = slices.Insert(phases, i, timeline.Phase{At: ownertest.At(at), Facts: NodeStates[state]})
	}
	after, _ := timeline.Checkpoint{}.Follow(timeline.Past{Phases: phases})
	s.phases[node] = phases
	s.revision++

	change := ownertest.Removal(s.Backend, at, node)
	change.Removal.Reason = NodeStates[state].Removal
	if change.Removal.Reason == "" {
		change.Removal = nil
	}
	change.Revision = s.revision
	change.Episodes = xslices.Map(timeline.ChangedEpisodes(before, after), timeline.Episode.Proto)
	return consume.Batch{NodeChanges: []fleet.NodeChange{change}}
}

// Removal is a node's deletion.
func (s *Story) Removal(at int, node string) consume.Batch { return s.Node(at, node, "deleted") }

// Dropout is a node's removal, and its return a second later.
func (s *Story) Dropout(at int, node string) consume.Batch {
	return consume.Batch{NodeChanges: slices.Concat(s.Removal(at, node).NodeChanges, s.Node(at+1, node, "ready").NodeChanges)}
}

// Notifier returns one with the story's present settings.
func (s *Story) Notifier() *webhooks.Notifier {
	return &webhooks.Notifier{
		Gather:   s.Gather,
		FreshFor: s.FreshFor,
		Outbox:   s.Tables.Outbox,
		Log:      slog.New(slog.DiscardHandler),
		Stopping: func() bool { return false },
	}
}

// AddWebhook adds one for the story's backend, named BACKEND.NAME. It has no address.
func (s *Story) AddWebhook(name string, filter *musterv1.WebhookFilter) {
	s.T.Helper()
	filter.Backends = append(filter.Backends, s.Backend)
	webhook := &musterv1.Webhook{Name: s.Backend + "." + name, Filter: filter}
	ownertest.Must(s.T, webhooks.Add(s.T.Context(), s.Tables.Outbox, webhook, webhooks.Endpoint{}))
}
