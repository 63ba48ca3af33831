package server_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/taskfailure/internal/storytest"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

func TestAnyOrderGivesTheSameEpisodesIncidentsAndFlags(t *testing.T) {
	tables := storytest.NewTables(t)
	type event struct {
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
		var events []event
		for _, at := range rapid.SliceOfNDistinct(rapid.IntRange(1, 60), 6, 16, rapid.ID).Draw(t, "times") {
			task := rapid.IntRange(0, 6).Draw(t, "task")
			events = append(events, event{
				At:   at * 15,
				Task: fmt.Sprint("t", task),
				Node: fmt.Sprint("n", task/5),
				What: rapid.SampledFrom(whats).Draw(t, "what"),
			})
		}
		tablesAfter := func(rounds ...[]event) (all map[string][]string) {
			s := storytest.New(t, tables)
			s.Longest = 150 * time.Second
			for _, round := range rounds {
				s.Tell(xslices.Map(round, func(e event) consume.Batch {
					if _, isNodes := storytest.NodeStates[e.What]; isNodes {
						return s.Node(e.At, e.Node, e.What)
					}
					return s.Pod(e.At, e.Task, e.Node, e.What)
				})...)
				all = map[string][]string{"flags": s.Flags(storytest.Strict)}
			}
			all["incidents"] = s.Incidents()
			all["timeline"] = slices.Sorted(slices.Values(s.Timeline()))
			all["classes"] = s.Classes()
			all["resolved"] = s.Rows(`SELECT concat(resolved_at) FROM taskfailure.v1_incidents WHERE backend = $1 ORDER BY started_at`)
			all["episodes"] = s.Rows(`
				SELECT concat_ws(' ', hostname, kind, event, began_at, ended_at)
				FROM taskfailure.episodes WHERE backend = $1 AND NOT withdrawn ORDER BY 1`)
			return all
		}
		inOrder := slices.SortedFunc(slices.Values(events), func(a, b event) int { return a.At - b.At })
		ownertest.Expect(t, "the tables", tablesAfter(inOrder), tablesAfter(ownertest.Deliver(t, events)...))
	})
}
