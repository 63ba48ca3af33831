package store_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/consume"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/outbox"
	"example.com/muster/services/internal/owner"
	"example.com/muster/services/internal/ownertest"
	"example.com/muster/services/internal/record"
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
}

func newStory(t ownertest.T, tables *ownertest.Tables) *story {
	return &story{t, tables, ownertest.NewBackend(), store.Incidents{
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
	_, err := s.Settle(s.t.Context())
	ownertest.Must(s.t, err)
	_, err = s.Announce(s.t.Context())
	ownertest.Must(s.t, err)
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

func (s *story) removal(at int, node string, taints ...*operatorpb.Taint) consume.Batch {
	change := ownertest.Removal(s.backend, at, node)
	change.Node.Taints = taints
	return consume.Batch{NodeChanges: []*musterv1.NodeChange{change}}
}

func (s *story) node(at int, kind, node string, conditions ...string) consume.Batch {
	return consume.Batch{NodeChanges: []*musterv1.NodeChange{{Kind: kind, Revision: int64(at), Node: &musterv1.NodeState{
		Backend: s.backend, Hostname: node, Exists: true, Conditions: conditions, ReportedAt: record.Timestamp(ownertest.At(at)),
	}}}}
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

func (s *story) told() []string {
	return s.rows(`SELECT split_part(webhook, '.', 2) FROM taskfailure.deliveries WHERE split_part(webhook, '.', 1) = $1 ORDER BY 1`)
}

func (s *story) addWebhook(name string, filter *musterv1.WebhookFilter) {
	s.t.Helper()
	filter.Backends = append(filter.Backends, s.backend)
	ownertest.Must(s.t, store.AddWebhook(s.t.Context(), s.Outbox, &musterv1.Webhook{Name: s.backend + "." + name, Filter: filter}, webhook.Endpoint{}))
}

func (s *story) flags(f store.Flags) []string {
	s.t.Helper()
	ownertest.Must(s.t, f.Review(s.t.Context(), s.Outbox, 0))
	admitted, err := f.Admit(s.t.Context(), s.Outbox)
	ownertest.Must(s.t, err)
	for _, flag := range admitted {
		ownertest.Must(s.t, store.Quarantine(s.t.Context(), s.Outbox, flag.NodeKey, func() (bool, error) { return true, nil }))
	}
	return s.rows(`SELECT concat_ws(' ', hostname, split_part(reason, ' within', 1), nullif(quarantine, '')) FROM taskfailure.v1_flagged_nodes WHERE backend = $1 ORDER BY 1`)
}

func TestIncidents(t *testing.T) {
	tables := newTables(t)
	run := func(name string, test func(*story)) { t.Run(name, func(t *testing.T) { test(newStory(t, tables)) }) }

	run("what is an incident, and what is not", func(s *story) {
		s.tell(s.pod(0, "lost", "n1", "RUNNING"), s.pod(1790, "own", "n1", "FAILED"), s.removal(1800, "n1"), s.removal(1850, "idle"),
			s.removal(1860, "spare", &operatorpb.Taint{Key: "ToBeDeletedByClusterAutoscaler"}), s.pod(1870, "bumped", "n2", "FAILED_PREEMPTED"),
			s.node(3000, "added", "booting"), s.node(3001, "changed", "booting"), s.node(3002, "changed", "booting", "Ready"))
		s.expect("incidents", s.incidents(), "1800 {idle,n1} {node_lost} 2 1 1")
		s.expect("timeline", s.timeline(), "1800 node_removed n1", "1800 task_failed n1 lost node_removed", "1850 node_removed idle")
	})

	run("a node that dies slowly is lost once, when it went quiet", func(s *story) {
		batches := []consume.Batch{
			s.pod(100, "t", "n", "RUNNING"), s.node(200, "changed", "n"), s.node(300, "changed", "n"), s.removal(1000, "n"),
			s.node(2000, "added", "n", "Ready"), s.pod(2990, "e", "n", "FAILED_EVICTED"),
			s.node(3000, "changed", "n", "Ready", "DiskPressure"), s.node(3100, "changed", "n", "Ready"),
		}
		var together consume.Batch
		for _, batch := range batches {
			together.NodeChanges = append(together.NodeChanges, batch.NodeChanges...)
		}
		together.NodeChanges = slices.Repeat(together.NodeChanges, 2)
		for _, batch := range append([]consume.Batch{together}, batches...) {
			s.tell(batch)
		}
		s.expect("incidents", s.incidents(), "200 {n} {node_lost} 1 1 0.5", "2990 {n} {evicted} 0 1 0")
		s.expect("timeline", s.timeline(), "200 node_not_ready n", "1000 node_removed n", "1000 task_failed n t node_not_ready",
			"2990 task_failed n e node_pressure", "3000 node_pressure n", "3100 node_recovered n")
	})

	run("ids and messages survive a merge, a split and a withdrawal", func(s *story) {
		s.addWebhook("all", &musterv1.WebhookFilter{})
		s.tell(s.removal(100, "a"), s.removal(300, "b"))
		ids := s.ids()
		s.expect("messages", s.told(), "all", "all")
		s.tell(s.pod(200, "bridge", "c", "FAILED_EVICTED"), s.removal(50, "earlier"))
		s.expect("ids when merged", s.ids(), ids[0])
		s.expect("aliases", s.rows(`SELECT alias FROM taskfailure.v1_incident_aliases JOIN taskfailure.incidents i ON i.id = incident_id WHERE backend = $1`), ids[1])
		s.expect("messages when merged", s.told(), "all")
		s.tell(s.pod(900, "withdrawn", "d", "FAILED_EVICTED"))
		s.tell(s.pod(199, "bridge", "c", "COMPLETED"), s.pod(899, "withdrawn", "d", "COMPLETED"))
		s.expect("ids when split", s.ids(), ids...)
	})

	run("a webhook is told once, when the incident has gathered and fits its filter", func(s *story) {
		s.addWebhook("big", &musterv1.WebhookFilter{MinNodes: 2})
		s.addWebhook("evictions", &musterv1.WebhookFilter{FailureClasses: []string{"evicted"}})
		s.addWebhook("tasks", &musterv1.WebhookFilter{MinTasks: 2})
		s.addWebhook("team", &musterv1.WebhookFilter{Teams: []string{"team-t"}})
		s.Gather = time.Hour
		s.tell(s.pod(0, "t", "a", "RUNNING"), s.removal(100, "a"))
		s.expect("while gathering", s.told())
		s.Gather = 0
		s.tell()
		s.expect("when gathered", s.told(), "team")
		s.tell(s.removal(110, "b"))
		s.expect("when grown", s.told(), "big", "team")

		claimed, err := store.ClaimDeliveries(s.t.Context(), tables.DB, time.Hour)
		ownertest.Must(s.t, err)
		again, err := store.ClaimDeliveries(s.t.Context(), tables.DB, time.Hour)
		ownertest.Must(s.t, err)
		ownertest.Expect(s.t, "claimed twice", 0, len(again))
		for _, d := range claimed {
			ownertest.Must(s.t, d.Attempted(s.t.Context(), tables.DB, "no", map[string]time.Duration{s.backend + ".big": time.Hour}[d.Webhook]))
		}
		s.expect("retrying and failed", s.rows(`SELECT concat_ws(' ', retrying, failed) FROM taskfailure.v1_webhooks WHERE $1 = ANY(backends) AND last_error = 'no' ORDER BY name`), "1 0", "0 1")
	})

	strict := store.Flags{Within: century, Dropouts: 2, Workflows: 2, MostQuarantined: 1}

	run("history and maintenance tell nobody and flag nothing", func(s *story) {
		s.addWebhook("all", &musterv1.WebhookFilter{})
		_, err := tables.DB.Exec(s.t.Context(), `INSERT INTO taskfailure.silences VALUES (DEFAULT, $1, 'serviced', '', '', $2, $3)`, s.backend, ownertest.At(0), ownertest.At(5000))
		ownertest.Must(s.t, err)
		s.tell(s.removal(1000, "serviced"), s.removal(2000, "serviced"))
		s.Fresh = time.Second
		s.tell(s.removal(3000, "old"), s.removal(4000, "old"))
		s.expect("messages", s.told())
		s.expect("flags", s.flags(strict))
		s.Fresh = century
		s.tell(s.removal(2010, "neighbour"))
		s.expect("messages once it spreads", s.told(), "all")
	})

	run("nodes are flagged for dropping out, or for failing workflows in a row", func(s *story) {
		s.tell(s.removal(10, "flaky"), s.node(20, "added", "flaky", "Ready"), s.node(30, "changed", "flaky"),
			s.pod(10, "a", "bad", "FAILED"), s.pod(20, "b", "bad", "FAILED"),
			s.pod(10, "c", "busy", "FAILED"), s.pod(15, "d", "busy", "COMPLETED"), s.pod(20, "e", "busy", "FAILED"),
			s.pod(10, "f", "once", "RUNNING"), s.pod(10, "g", "once", "RUNNING"), s.node(20, "changed", "once"), s.removal(30, "once"))
		s.expect("flags", s.flags(strict), "bad failed 2 different workflows", "flaky dropped out 2 times")
	})

	run("quarantine keeps to its cap, and to a person's word", func(s *story) {
		strict := strict
		strict.Quarantine = true
		s.tell(s.removal(10, "a"), s.removal(20, "a"), s.removal(10, "b"), s.removal(20, "b"))
		s.expect("at first", s.flags(strict), "a dropped out 2 times cordoned", "b dropped out 2 times capped")
		cordoned := s.node(40, "changed", "a", "Ready")
		cordoned.NodeChanges[0].Node.Cordon = &musterv1.Cordon{By: store.Quarantiner}
		before := s.node(30, "added", "a", "Ready")
		s.tell(before, cordoned, before)
		s.expect("after a repeat", s.flags(strict), "a dropped out 2 times cordoned", "b dropped out 2 times capped")
		s.tell(s.node(50, "changed", "a", "Ready"), s.removal(60, "a"))
		s.expect("after an uncordon", s.flags(strict), "a dropped out 2 times lifted", "b dropped out 2 times cordoned")

		var uncordoned []string
		for _, node := range []string{"a", "b"} {
			_, err := store.ClearFlag(s.t.Context(), s.Outbox, record.NodeKey{Backend: s.backend, Hostname: node}, func() error {
				uncordoned = append(uncordoned, node)
				return nil
			})
			ownertest.Must(s.t, err)
		}
		s.expect("uncordoned", uncordoned, "b")
		s.tell(s.removal(70, "b"))
		s.expect("after clearing", s.flags(strict))
	})

	t.Run("any order gives the same incidents", rapid.MakeCheck(func(t *rapid.T) {
		type happening struct {
			At                 int
			Task, Node, Status string
		}
		var happenings []happening
		for _, at := range ownertest.DistinctTimes(t, 8) {
			task := rapid.IntRange(0, 3).Draw(t, "task")
			status := rapid.SampledFrom([]string{"", "", "RUNNING", "COMPLETED", "FAILED", "FAILED_EVICTED"}).Draw(t, "status")
			happenings = append(happenings, happening{at * 15, fmt.Sprint("t", task), fmt.Sprint("n", task%2), status})
		}
		live := func(rounds ...[]happening) []string {
			s := newStory(t, tables)
			s.Longest = 150 * time.Second
			for _, round := range rounds {
				s.tell(database.Column(round, func(h happening) consume.Batch {
					if h.Status == "" {
						return s.removal(h.At, h.Node)
					}
					return s.pod(h.At, h.Task, h.Node, h.Status)
				})...)
			}
			return s.incidents()
		}
		ownertest.Expect(t, "incidents", live(happenings), live(ownertest.Deliver(t, happenings)...))
	}))

	run("an incident outlives its attempts, but not the history", func(s *story) {
		s.tell(s.pod(0, "t", "n", "RUNNING"), s.removal(100, "n"))
		prune := func(keepHistory time.Duration) {
			step := owner.Prune(time.Microsecond, store.Sweeps(keepHistory))
			for cursor := []string{""}; len(cursor) > 0; {
				ownertest.Must(s.t, tables.InTx(s.t.Context(), func(tx *outbox.Tx) (err error) {
					cursor, err = step(s.t.Context(), tx, cursor)
					return err
				}))
			}
		}
		prune(time.Hour)
		s.expect("attempts", s.rows(`SELECT task_uuid FROM taskfailure.v1_tasks WHERE backend = $1`))
		s.expect("timeline", s.timeline(), "100 node_removed n", "100 task_failed n t node_removed")
		prune(time.Microsecond)
		s.expect("what is left", s.rows(`SELECT id FROM taskfailure.incidents WHERE backend = $1 UNION SELECT node FROM taskfailure.failures WHERE backend = $1`))
	})
}
