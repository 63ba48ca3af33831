package store_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
	"example.com/muster/services/nodestate/internal/schema"
	"example.com/muster/services/nodestate/internal/store"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

var writer = store.Store{Guard: rule.Guard{Percent: 55, Count: 10, AgreeAfter: 5 * time.Minute}, Log: slog.New(slog.DiscardHandler)}

func newTables(t *testing.T) *ownertest.Tables {
	return ownertest.New(t, "nodestate", schema.Migrations(), writer.Apply)
}

func nodeReport(backend string, at int, body *operatorpb.UpdateNodeBody) report.Report {
	return ownertest.Report(backend, at, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: body}})
}

func update(backend string, at int, hostname, label string) report.Report {
	return nodeReport(backend, at, &operatorpb.UpdateNodeBody{Hostname: hostname, Available: true, LabelFields: map[string]string{"v": label}})
}

func deletion(backend string, at int, hostname string) report.Report {
	return nodeReport(backend, at, &operatorpb.UpdateNodeBody{Hostname: hostname, Available: true, Delete: true})
}

// A row is a node as the view shows it, with times in seconds and zero for none.
type row struct {
	Label     string
	RemovedAt int
}

func rowsOf(t ownertest.T, tables *ownertest.Tables, backend string) map[string]row {
	t.Helper()
	var (
		rows     = map[string]row{}
		hostname string
		r        row
	)
	ownertest.Must(t, database.Each(t.Context(), tables.DB, `
		SELECT hostname, coalesce(labels ->> 'v', ''), coalesce(extract(epoch FROM removed_at - $2), 0)::int
		FROM nodestate.v1_nodes WHERE backend = $1`,
		[]any{backend, ownertest.At(0)}, []any{&hostname, &r.Label, &r.RemovedAt},
		func() error { rows[hostname] = r; return nil }))
	return rows
}

func published(t ownertest.T, tables *ownertest.Tables) []*musterv1.NodeChange {
	t.Helper()
	return ownertest.Published[musterv1.NodeChange](t, tables)
}

func kinds(changes []*musterv1.NodeChange) string {
	return strings.Join(xslices.Map(changes, (*musterv1.NodeChange).GetKind), " ")
}

type event struct {
	At       int
	Hostname string
	// Label is empty for a delete.
	Label string
}

// model goes through the events in time order, which the store never gets to do.
func model(events []event) (rows map[string]row, removals []string) {
	rows = map[string]row{}
	for _, e := range slices.SortedFunc(slices.Values(events), func(a, b event) int { return a.At - b.At }) {
		r := rows[e.Hostname]
		switch {
		case e.Label != "":
			r = row{Label: e.Label}
		case r.RemovedAt == 0:
			r.RemovedAt = e.At
		}
		if rows[e.Hostname] = r; e.Label == "" {
			removals = append(removals, fmt.Sprint(e.Hostname, "@", e.At))
		}
	}
	slices.Sort(removals)
	return rows, removals
}

func TestAnyOrderGivesTheModelsTables(t *testing.T) {
	tables := newTables(t)
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		events := xslices.Map(ownertest.DistinctTimes(t, 14), func(at int) event {
			return event{at, rapid.SampledFrom([]string{"n1", "n2"}).Draw(t, "node"), rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "label")}
		})
		for _, batch := range ownertest.Deliver(t, events) {
			tables.Send(t, xslices.Map(batch, func(e event) report.Report {
				if e.Label == "" {
					return deletion(backend, e.At, e.Hostname)
				}
				return update(backend, e.At, e.Hostname, e.Label)
			})...)
		}
		want, wantRemovals := model(events)
		ownertest.Expect(t, "the view", want, rowsOf(t, tables, backend))

		read, revisions := map[string]row{}, map[string]int64{}
		var removals []string
		for _, c := range published(t, tables) {
			n := c.GetNode()
			if c.GetRevision() <= revisions[n.GetHostname()] || n.GetExists() != (n.GetRemoval() == nil) {
				t.Fatalf("stale or contradictory change: %v", c)
			}
			r := row{Label: n.GetLabels()["v"]}
			if !n.GetExists() {
				r.RemovedAt = ownertest.Seconds(n.GetRemoval().GetTime().AsTime())
			}
			read[n.GetHostname()], revisions[n.GetHostname()] = r, c.GetRevision()
			if c.GetRemoval() != nil {
				removals = append(removals, fmt.Sprint(n.GetHostname(), "@", ownertest.Seconds(c.GetRemoval().GetTime().AsTime())))
			}
		}
		slices.Sort(removals)
		ownertest.Expect(t, "a reader of node-changes", want, read)
		ownertest.Expect(t, "the removals published", wantRemovals, removals)
	})
}

func TestAnUnchangedReportOnlyAdvancesTheTime(t *testing.T) {
	tables := newTables(t)
	tables.Send(t, update("b", 1, "n1", "a"))
	tables.Send(t, update("b", 5, "n1", "a"))
	tables.Send(t, update("b", 3, "n1", "older than the unchanged one"))
	ownertest.Expect(t, "the view", map[string]row{"n1": {Label: "a"}}, rowsOf(t, tables, "b"))
	ownertest.Expect(t, "changes", "added", kinds(published(t, tables)))
	history, err := database.Values[string](t.Context(), tables.DB, `SELECT kind FROM nodestate.v1_node_history`)
	ownertest.Must(t, err)
	ownertest.Expect(t, "history", []string{"added"}, history)
}

func TestBetweenEqualTimesTheLaterReceiptWins(t *testing.T) {
	tables := newTables(t)
	first, second, gone := update("b", 1, "n1", "first"), update("b", 1, "n1", "second"), deletion("b", 1, "n1")
	tables.Send(t, second)
	tables.Send(t, first)
	ownertest.Expect(t, "after two reports", map[string]row{"n1": {Label: "second"}}, rowsOf(t, tables, "b"))
	tables.Send(t, gone)
	ownertest.Expect(t, "after the delete", map[string]row{"n1": {Label: "second", RemovedAt: 1}}, rowsOf(t, tables, "b"))
	tables.Send(t, update("b", 1, "n1", "third"))
	tables.Send(t, gone)
	ownertest.Expect(t, "after the return", map[string]row{"n1": {Label: "third"}}, rowsOf(t, tables, "b"))
}

func TestTheResendOfARestampedDeleteIsNotANewOne(t *testing.T) {
	tables := newTables(t)
	restamped := func(at int) report.Report {
		r := deletion("b", at, "n1")
		r.Restamped, r.Message.Uuid = true, "the-delete"
		return r
	}
	for _, r := range []report.Report{update("b", 1, "n1", "a"), restamped(2), update("b", 3, "n1", "back"), restamped(4)} {
		tables.Send(t, r)
	}
	ownertest.Expect(t, "the view", map[string]row{"n1": {Label: "back"}}, rowsOf(t, tables, "b"))
	ownertest.Expect(t, "changes", "added removed added", kinds(published(t, tables)))
}

func TestInvalidQuantitiesAreKeptAndFlagged(t *testing.T) {
	tables := newTables(t)
	allocatable := map[string]string{"cpu": "7910m", "memory": "12GB", "pods": "-1"}
	tables.Send(t, nodeReport("b", 1, &operatorpb.UpdateNodeBody{Hostname: "n1", AllocatableFields: allocatable}))
	node := published(t, tables)[0].GetNode()
	ownertest.Expect(t, "allocatable", allocatable, node.GetAllocatable())
	ownertest.Expect(t, "flags", []string{"memory", "pods"}, node.GetInvalidQuantities())
}

func TestAHugeNodesRemovalStillFitsARecord(t *testing.T) {
	tables := newTables(t)
	huge := strings.Repeat("x", 2<<20)
	tables.Send(t, update("b", 1, "n1", huge))
	tables.Send(t, deletion("b", 2, "n1"))
	changes := published(t, tables)
	ownertest.Expect(t, "changes", "added removed", kinds(changes))
	for _, c := range changes {
		if !c.GetAbridged() || len(c.GetNode().GetLabels()) > 0 {
			t.Errorf("the %s change is not abridged", c.GetKind())
		}
	}
	ownertest.Expect(t, "the stored label's length", len(huge), len(rowsOf(t, tables, "b")["n1"].Label))
}

func TestRepublishRestatesNodesThatExist(t *testing.T) {
	tables := newTables(t)
	tables.Send(t, update("b", 1, "n1", "a"), update("b", 1, "n2", "b"), deletion("b", 2, "n2"))
	before := published(t, tables)
	ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) error {
		_, err := store.Republish(t.Context(), tx, nil)
		return err
	}))
	changes := published(t, tables)
	ownertest.Expect(t, "changes", "snapshot", kinds(changes))
	if c := changes[0]; c.GetNode().GetLabels()["v"] != "a" || c.GetRevision() <= before[0].GetRevision() {
		t.Errorf("snapshot %v does not follow %v", c, before[0])
	}
	ownertest.Expect(t, "the view", map[string]row{"n1": {Label: "a"}, "n2": {Label: "b", RemovedAt: 2}}, rowsOf(t, tables, "b"))
}

func TestOppositeBatchesDoNotDeadlock(t *testing.T) {
	const rounds = 500
	tables := newTables(t)
	var writers errgroup.Group
	for side, order := range [][]string{{"n1", "n2"}, {"n2", "n1"}} {
		writers.Go(func() error {
			for round := range rounds {
				at := 1 + 2*round + side
				batch := consume.Batch{Reports: xslices.Map(order, func(n string) report.Report { return update("b", at, n, strconv.Itoa(at)) })}
				tries := 0
				if err := tables.InTx(t.Context(), func(tx *outbox.Tx) error {
					tries++
					return writer.Apply(t.Context(), tx, batch)
				}); err != nil || tries > 1 {
					return fmt.Errorf("round %d took %d tries: %w", round, tries, err)
				}
			}
			return nil
		})
	}
	writers.Go(func() error {
		for round := range rounds / 10 {
			sweep := inventory.Inventory{Backend: "b", TakenAt: ownertest.At(20 * round), Entries: []string{"n1"}}
			if err := tables.InTx(t.Context(), func(tx *outbox.Tx) error { return writer.JudgeInventory(t.Context(), tx, sweep) }); err != nil {
				return err
			}
		}
		return nil
	})
	ownertest.Must(t, writers.Wait())
	last := row{Label: strconv.Itoa(2 * rounds)}
	ownertest.Expect(t, "the view", map[string]row{"n1": last, "n2": last}, rowsOf(t, tables, "b"))
}
