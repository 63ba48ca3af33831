package store_test

import (
	"slices"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
	"example.com/muster/services/taskfailure/internal/store"
	"example.com/muster/services/taskfailure/internal/webhook"
)

const century = 100 * 365 * 24 * time.Hour

// A story is what happens in one backend.
type story struct {
	t       ownertest.T
	tables  *ownertest.Tables
	backend string
	store.Incidents
	// phases are what node-state would know of each node. All are ready before the story begins.
	phases   map[string][]timeline.Phase
	revision int64
}

func newStory(t ownertest.T, tables *ownertest.Tables) *story {
	return &story{t: t, tables: tables, backend: ownertest.NewBackend(), phases: map[string][]timeline.Phase{}, Incidents: store.Incidents{
		Grouping: rule.Grouping{Window: 100 * time.Second, Longest: time.Hour}, Fresh: century, Outbox: tables.Outbox,
	}}
}

// tell writes each batch, then lets everything follow from them.
func (s *story) tell(batches ...consume.Batch) {
	s.t.Helper()
	for _, batch := range batches {
		ownertest.Must(s.t, s.tables.Write(s.t.Context(), batch))
	}
	judge(s.t, s.tables)
	for more := true; more; {
		var err error
		more, err = s.Settle(s.t.Context())
		ownertest.Must(s.t, err)
	}
	// One pass says that an incident has opened or grown, and the next that it is over.
	for range 2 {
		_, err := s.Announce(s.t.Context())
		ownertest.Must(s.t, err)
	}
}

// pod reports a task that has two GPUs, and a workflow and a team to itself.
func (s *story) pod(at int, task, node, status string) (batch consume.Batch) {
	batch.Reports = append(batch.Reports, ownertest.Report(s.backend, at, &operatorpb.ListenerMessage{
		Body: &operatorpb.ListenerMessage_UpdatePod{UpdatePod: &operatorpb.UpdatePodBody{
			TaskUuid: task, WorkflowUuid: task, Team: "team-" + task, Node: node, Status: status, Requests: map[string]string{"nvidia.com/gpu": "2"},
		}},
	}))
	return batch
}

var nodeStates = map[string]timeline.Facts{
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

// node is the change that node-state would publish on hearing of a node's state.
func (s *story) node(at int, node, state string) consume.Batch {
	if s.phases[node] == nil {
		s.phases[node] = []timeline.Phase{{At: ownertest.At(-1), Facts: nodeStates["ready"]}}
	}
	known, _ := timeline.Checkpoint{}.Follow(timeline.Past{Phases: s.phases[node]})
	i, repeat := slices.BinarySearchFunc(s.phases[node], ownertest.At(at), func(p timeline.Phase, t time.Time) int { return p.At.Compare(t) })
	if !repeat {
		s.phases[node] = slices.Insert(s.phases[node], i, timeline.Phase{At: ownertest.At(at), Facts: nodeStates[state]})
	}
	now, _ := timeline.Checkpoint{}.Follow(timeline.Past{Phases: s.phases[node]})

	change := ownertest.Removal(s.backend, at, node)
	change.Removal.Reason = nodeStates[state].Removal
	if change.Removal.Reason == "" {
		change.Removal = nil
	}
	s.revision++
	change.Revision, change.Episodes = s.revision, xslices.Map(timeline.ChangedEpisodes(known, now), timeline.Episode.Proto)
	return consume.Batch{NodeChanges: []fleet.NodeChange{change}}
}

func (s *story) removal(at int, node string) consume.Batch { return s.node(at, node, "deleted") }

// dropout is a node's removal, and its return a second later.
func (s *story) dropout(at int, node string) consume.Batch {
	return consume.Batch{NodeChanges: slices.Concat(s.removal(at, node).NodeChanges, s.node(at+1, node, "ready").NodeChanges)}
}

func (s *story) rows(query string) []string {
	s.t.Helper()
	rows, err := database.Values[string](s.t.Context(), s.tables.DB, query, s.backend)
	ownertest.Must(s.t, err)
	return slices.Clip(append([]string{}, rows...))
}

func (s *story) expect(what string, got []string, want ...string) {
	s.t.Helper()
	ownertest.Expect(s.t, what, append([]string{}, want...), got)
}

func (s *story) incidents() []string {
	return s.rows(`SELECT concat_ws(' ', to_char(started_at AT TIME ZONE 'UTC', 'SSSS'), nodes, classes, lost_nodes, tasks, gpu_hours_lost)
		FROM taskfailure.v1_incidents WHERE backend = $1 ORDER BY started_at`)
}

func (s *story) ids() []string {
	return s.rows(`SELECT id FROM taskfailure.v1_incidents WHERE backend = $1 ORDER BY started_at`)
}

func (s *story) timeline() []string {
	return s.rows(`SELECT concat_ws(' ', to_char(happened_at AT TIME ZONE 'UTC', 'SSSS'), kind, node, task_uuid, node_event)
		FROM taskfailure.v1_incident_events e JOIN taskfailure.v1_incidents i ON i.id = incident_id WHERE backend = $1 ORDER BY happened_at, kind`)
}

func (s *story) classes() []string {
	return s.rows(`SELECT concat_ws(' ', task_uuid, failure_class) FROM taskfailure.v1_tasks WHERE backend = $1 ORDER BY 1`)
}

func (s *story) told() []string {
	return s.rows(`SELECT split_part(webhook, '.', 2) || ' ' || split_part(type, '.', 2) FROM taskfailure.deliveries
		WHERE split_part(webhook, '.', 1) = $1 ORDER BY webhook, number`)
}

func (s *story) addWebhook(name string, filter *musterv1.WebhookFilter) {
	s.t.Helper()
	filter.Backends = append(filter.Backends, s.backend)
	ownertest.Must(s.t, store.AddWebhook(s.t.Context(), s.Outbox, &musterv1.Webhook{Name: s.backend + "." + name, Filter: filter}, webhook.Endpoint{}))
}

func (s *story) flags(f store.Flags) []string {
	s.t.Helper()
	_, err := s.ReviewFlags(s.t.Context(), f)
	ownertest.Must(s.t, err)
	admitted, err := f.Admit(s.t.Context(), s.Outbox)
	ownertest.Must(s.t, err)
	for _, flag := range admitted {
		ownertest.Must(s.t, store.Quarantine(s.t.Context(), s.Outbox, flag.NodeKey, func() (bool, error) { return true, nil }))
	}
	return s.rows(`SELECT concat_ws(' ', hostname, split_part(reason, ' within', 1), nullif(quarantine, '')) FROM taskfailure.v1_flagged_nodes WHERE backend = $1 ORDER BY 1`)
}
