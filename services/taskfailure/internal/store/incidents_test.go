package store_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/taskfailure/internal/rule"
	"example.com/muster/services/taskfailure/internal/store"
)

var strict = store.Flags{Flagging: rule.Flagging{Within: century, Dropouts: 2, Workflows: 3}, MostQuarantined: 1}

// stories returns a way to run each in a backend of its own.
func stories(t *testing.T) (*ownertest.Tables, func(string, func(*story))) {
	tables := newTables(t)
	return tables, func(name string, test func(*story)) { t.Run(name, func(t *testing.T) { test(newStory(t, tables)) }) }
}

func TestIncidents(t *testing.T) {
	tables, run := stories(t)

	run("what is an incident, and what is not", func(s *story) {
		s.tell(s.pod(0, "lost", "n1", "RUNNING"), s.pod(1790, "own", "n1", "FAILED"), s.removal(1800, "n1"), s.removal(1850, "idle"),
			s.pod(0, "moved", "spare", "RUNNING"), s.node(1000, "spare", "cordoned"), s.removal(1860, "spare"),
			s.pod(0, "cheap", "spot", "RUNNING"), s.node(1800, "spot", "reclaimed"), s.removal(1860, "spot"),
			s.pod(1870, "bumped", "n2", "FAILED_PREEMPTED"), s.pod(1870, "halted", "n2", "FAILED_CANCELED"))
		s.expect("incidents", s.incidents(), "1800 {idle,n1} {node_lost} 2 1 1")
		s.expect("timeline", s.timeline(), "1800 node_removed n1", "1800 task_failed n1 lost node_removed", "1850 node_removed idle")
		s.expect("classes", s.classes(), "bumped preempted", "cheap preempted", "halted stopped", "lost node_lost", "moved evicted", "own task")
	})

	run("a node that dies slowly is lost once, when it went quiet", func(s *story) {
		batches := []consume.Batch{
			s.pod(100, "t", "n", "RUNNING"), s.node(200, "n", "unready"), s.removal(1000, "n"), s.node(2000, "n", "ready"),
			s.pod(2990, "e", "n", "FAILED_EVICTED"), s.node(3000, "n", "pressure"), s.node(3100, "n", "ready"),
		}
		for _, batch := range slices.Repeat(batches, 2) {
			s.tell(batch)
		}
		s.expect("incidents", s.incidents(), "200 {n} {node_lost} 1 1 0.5", "2990 {n} {evicted} 0 1 0")
		s.expect("timeline", s.timeline(), "200 node_not_ready n", "1000 node_removed n", "1000 task_failed n t node_not_ready",
			"2000 node_recovered n", "2990 task_failed n e node_pressure", "3000 node_pressure n", "3100 node_recovered n")
		s.expect("resolved", s.rows(`SELECT to_char(resolved_at AT TIME ZONE 'UTC', 'SSSS') FROM taskfailure.v1_incidents WHERE backend = $1 ORDER BY 1`), "2000", "3100")
	})

	run("a lost GPU is an incident, and a device plugin that may be restarting is not yet", func(s *story) {
		s.tell(s.node(100, "a", "short"), s.node(100, "b", "no GPUs"), s.pod(101, "t", "b", "FAILED"))
		s.expect("incidents", s.incidents(), "100 {a} {gpu_fault} 0 0")
		_, err := tables.DB.Exec(s.t.Context(), `UPDATE taskfailure.episodes SET due_at = due_at - interval '1 minute' WHERE backend = $1`, s.backend)
		ownertest.Must(s.t, err)
		s.tell()
		s.expect("a minute later", s.incidents(), "100 {a,b} {gpu_fault} 0 1 0")
	})

	run("a node that is repaired long after it lost a GPU resolves both incidents", func(s *story) {
		s.tell(s.node(100, "n", "short"))
		s.tell(s.node(4000, "n", "unready"))
		s.tell(s.node(4300, "n", "ready"))
		s.expect("resolved", s.rows(`SELECT to_char(resolved_at AT TIME ZONE 'UTC', 'SSSS') FROM taskfailure.v1_incidents WHERE backend = $1`), "4300", "4300")
	})

	run("a silent worker is not said to be deleted", func(s *story) {
		s.tell(s.pod(0, "t", "w", "RUNNING"), s.node(100, "w", "silent"))
		s.expect("message", s.rows(`SELECT split_part(message, ': ', 2) FROM taskfailure.v1_tasks WHERE backend = $1`), "its worker fell silent")
	})

	run("a late report corrects a class, and the correction is published", func(s *story) {
		s.tell(s.pod(0, "t", "n", "RUNNING"), s.removal(100, "n"))
		published(s.t, tables)
		s.tell(s.node(50, "n", "reclaimed"))
		s.expect("changes", xslices.Map(published(s.t, tables), func(c *musterv1.TaskChange) string {
			return fmt.Sprint(c.GetKind(), " ", c.GetTask().GetFailureClass(), " ", c.GetSupersedes() != "")
		}), "correction preempted true")
		s.expect("incidents", s.incidents())
	})

	run("a vanished task that a later inventory has is alive", func(s *story) {
		take := func(at int, entries ...string) {
			ownertest.Must(s.t, tables.InTx(s.t.Context(), func(tx *outbox.Tx) error {
				return store.JudgeInventory(s.t.Context(), tx, inventory.Inventory{Backend: s.backend, TakenAt: ownertest.At(at), Entries: append([]string{}, entries...)})
			}))
		}
		published(s.t, tables)
		s.tell(s.pod(0, "t", "n", "RUNNING"))
		take(10)
		take(5, "t/0")
		s.expect("after an older inventory", s.classes(), "t backend")
		take(20, "t/0")
		take(30)
		ids := map[string]bool{}
		s.expect("changes", xslices.Map(published(s.t, tables), func(c *musterv1.TaskChange) string {
			ids[c.GetId()] = true
			return c.GetKind() + " " + c.GetTask().GetStatus()
		}), "status RUNNING", "status FAILED_BACKEND_ERROR", "correction RUNNING", "status FAILED_BACKEND_ERROR")
		ownertest.Expect(s.t, "different ids", 4, len(ids))
	})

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

func TestMessages(t *testing.T) {
	tables, run := stories(t)

	run("ids survive a merge and a split, and each end is told", func(s *story) {
		s.addWebhook("all", &musterv1.WebhookFilter{})
		s.tell(s.removal(100, "a"), s.removal(300, "b"))
		ids := s.ids()
		s.tell(s.pod(200, "bridge", "c", "FAILED_EVICTED"), s.removal(50, "earlier"))
		s.expect("ids when merged", s.ids(), ids[0])
		s.expect("aliases", s.rows(`SELECT alias FROM taskfailure.v1_incident_aliases JOIN taskfailure.incidents i ON i.id = incident_id WHERE backend = $1`), ids[1])
		s.expect("messages when merged", slices.Sorted(slices.Values(s.told())), "all opened", "all opened", "all updated", "all withdrawn")
		s.tell(s.pod(900, "withdrawn", "d", "FAILED_EVICTED"))
		s.tell(s.pod(199, "bridge", "c", "COMPLETED"), s.pod(899, "withdrawn", "d", "COMPLETED"))
		s.expect("ids when split", s.ids(), ids...)
		s.expect("later messages", slices.Sorted(slices.Values(s.told()[4:])), "all opened", "all opened", "all withdrawn")
	})

	run("one absence is one incident and one message, however it is heard of", func(s *story) {
		s.addWebhook("all", &musterv1.WebhookFilter{})
		for _, at := range []int{500, 100, 900} {
			s.tell(s.removal(at, "n"))
		}
		s.expect("incidents", s.incidents(), "100 {n} {node_lost} 1 0")
		s.expect("messages", s.told(), "all opened")
		s.expect("flags", s.flags(strict))
	})

	run("a webhook is told when the incident has gathered and fits its filter, as it grows, and when it is over", func(s *story) {
		s.addWebhook("big", &musterv1.WebhookFilter{MinNodes: 2})
		s.addWebhook("evictions", &musterv1.WebhookFilter{FailureClasses: []string{"evicted"}})
		s.addWebhook("tasks", &musterv1.WebhookFilter{MinTasks: 2})
		s.addWebhook("team", &musterv1.WebhookFilter{Teams: []string{"team-t"}})
		s.Gather = time.Hour
		s.tell(s.pod(0, "t", "a", "RUNNING"), s.removal(100, "a"))
		s.expect("while gathering", s.told())
		s.Gather = 0
		s.tell()
		s.expect("when gathered", s.told(), "team opened")
		s.Gather = time.Hour
		s.tell(s.removal(110, "b"))
		s.expect("so soon after the last", s.told(), "team opened")
		s.Gather = 0
		s.tell(s.node(200, "a", "ready"))
		s.expect("when grown", s.told(), "big opened", "team opened", "team updated")
		s.tell(s.node(210, "b", "ready"))
		s.expect("when its nodes are back", s.told(), "big opened", "big resolved", "team opened", "team updated", "team resolved")

		claim := func(name string) []store.Delivery {
			claimed, err := store.ClaimDeliveries(s.t.Context(), tables.DB, s.backend+"."+name, time.Hour)
			ownertest.Must(s.t, err)
			return claimed
		}
		first := slices.Concat(claim("big"), claim("team"))
		ownertest.Expect(s.t, "claimed while the first are under way", 0, len(claim("team")))
		for _, d := range first {
			ownertest.Must(s.t, d.Attempted(s.t.Context(), tables.DB, "no", map[string]time.Duration{s.backend + ".big": time.Hour}[d.Webhook]))
		}
		s.expect("retrying and failed", s.rows(`SELECT concat_ws(' ', retrying, failed) FROM taskfailure.v1_webhooks WHERE $1 = ANY(backends) AND last_error = 'no' ORDER BY name`), "1 0", "0 1")
		update, err := claim("team")[0].Payload(s.t.Context(), tables.DB)
		ownertest.Must(s.t, err)
		s.expect("the update", slices.Concat(update.GetNewNodes(), update.GetData().GetWorkloads()), "b", "t")
	})

	run("history and maintenance tell nobody and flag nothing", func(s *story) {
		s.addWebhook("all", &musterv1.WebhookFilter{})
		_, err := tables.DB.Exec(s.t.Context(), `INSERT INTO taskfailure.silences VALUES (DEFAULT, $1, 'serviced', '', '', $2, $3)`, s.backend, ownertest.At(0), ownertest.At(5000))
		ownertest.Must(s.t, err)
		s.tell(s.dropout(1000, "serviced"), s.removal(2000, "serviced"))
		s.expect("flags in maintenance", s.flags(strict))
		s.Fresh = time.Second
		s.tell(s.dropout(3000, "old"), s.removal(4000, "old"))
		s.expect("messages", s.told())
		s.expect("flags", s.flags(strict))
		s.Fresh = century
		s.tell(s.removal(2010, "neighbour"))
		s.expect("messages once it spreads", s.told(), "all opened")
	})
}

func TestFlags(t *testing.T) {
	_, run := stories(t)

	run("nodes are flagged for dropping out, or for failing several teams in a row", func(s *story) {
		s.tell(s.dropout(10, "flaky"), s.node(30, "flaky", "unready"),
			s.pod(10, "a", "bad", "FAILED"), s.pod(20, "b", "bad", "FAILED"), s.pod(30, "c", "bad", "FAILED"),
			s.pod(10, "d", "busy", "FAILED"), s.pod(15, "e", "busy", "COMPLETED"), s.pod(20, "f", "busy", "FAILED"), s.pod(30, "g", "busy", "FAILED"),
			s.pod(10, "h", "once", "RUNNING"), s.pod(10, "i", "once", "RUNNING"), s.pod(10, "j", "once", "RUNNING"),
			s.node(20, "once", "unready"), s.removal(30, "once"))
		s.expect("flags", s.flags(strict), "bad failed 3 different workflows", "flaky dropped out 2 times")
		s.tell(s.pod(25, "k", "bad", "COMPLETED"), s.node(25, "flaky", "cordoned"))
		s.expect("once late reports have taken their grounds away", s.flags(strict))
	})

	run("quarantine keeps to its cap, and to a person's word", func(s *story) {
		strict := strict
		strict.Quarantine = true
		s.tell(s.dropout(10, "a"), s.removal(20, "a"), s.dropout(10, "b"), s.dropout(20, "b"))
		s.expect("at first", s.flags(strict), "a dropped out 2 times cordoned", "b dropped out 2 times capped")
		before, cordoned := s.node(30, "a", "ready"), s.node(40, "a", "ready")
		cordoned.NodeChanges[0].Cordon = &musterv1.Cordon{By: store.Quarantiner}
		s.tell(before, cordoned, before)
		s.expect("after a repeat", s.flags(strict), "a dropped out 2 times cordoned", "b dropped out 2 times capped")
		s.tell(s.node(50, "a", "ready"), s.removal(60, "a"))
		s.expect("after an uncordon", s.flags(strict), "a dropped out 3 times lifted", "b dropped out 2 times cordoned")

		var uncordoned []string
		for _, node := range []string{"a", "b"} {
			_, err := store.ClearFlag(s.t.Context(), s.Outbox, fleet.NodeKey{Backend: s.backend, Hostname: node}, func() error {
				uncordoned = append(uncordoned, node)
				return nil
			})
			ownertest.Must(s.t, err)
		}
		s.expect("uncordoned", uncordoned, "b")
		s.tell(s.removal(70, "b"))
		s.expect("after clearing", s.flags(strict))
	})
}

func TestAnyOrderGivesTheSameEpisodesIncidentsAndFlags(t *testing.T) {
	tables := newTables(t)
	type happening struct {
		At         int
		Task, Node string
		// What is a task's status, or a node's state.
		What string
	}
	whats := []string{
		"RUNNING", "RUNNING", "COMPLETED", "FAILED", "FAILED", "FAILED_EVICTED", "FAILED_CANCELED",
		"ready", "ready", "ready", "unready", "deleted", "deleted", "cordoned", "reclaimed", "pressure", "short",
	}
	rapid.Check(t, func(t *rapid.T) {
		var happenings []happening
		for _, at := range rapid.SliceOfNDistinct(rapid.IntRange(1, 60), 6, 16, rapid.ID).Draw(t, "times") {
			task := rapid.IntRange(0, 6).Draw(t, "task")
			happenings = append(happenings, happening{at * 15, fmt.Sprint("t", task), fmt.Sprint("n", task/5), rapid.SampledFrom(whats).Draw(t, "what")})
		}
		live := func(rounds ...[]happening) (all map[string][]string) {
			s := newStory(t, tables)
			s.Longest = 150 * time.Second
			for _, round := range rounds {
				s.tell(xslices.Map(round, func(h happening) consume.Batch {
					if _, isNodes := nodeStates[h.What]; isNodes {
						return s.node(h.At, h.Node, h.What)
					}
					return s.pod(h.At, h.Task, h.Node, h.What)
				})...)
				all = map[string][]string{"flags": s.flags(strict)}
			}
			all["incidents"], all["timeline"], all["classes"] = s.incidents(), slices.Sorted(slices.Values(s.timeline())), s.classes()
			all["resolved"] = s.rows(`SELECT concat(resolved_at) FROM taskfailure.v1_incidents WHERE backend = $1 ORDER BY started_at`)
			all["episodes"] = s.rows(`SELECT concat_ws(' ', hostname, kind, event, began_at, ended_at) FROM taskfailure.episodes WHERE backend = $1 AND NOT withdrawn ORDER BY 1`)
			return all
		}
		inOrder := slices.SortedFunc(slices.Values(happenings), func(a, b happening) int { return a.At - b.At })
		ownertest.Expect(t, "the tables", live(inOrder), live(ownertest.Deliver(t, happenings)...))
	})
}
