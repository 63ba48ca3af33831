package nodes_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"pgregory.net/rapid"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodestatetest"
)

func hostnames(count int) []string {
	names := []string{}
	for i := range count {
		names = append(names, fmt.Sprint("n", i))
	}
	return names
}

func reconcile(t ownertest.T, tables *nodestatetest.Tables, inv inventory.Inventory) {
	t.Helper()
	ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) error {
		return tables.Nodes.ReconcileInventory(t.Context(), tx, inv)
	}))
}

func TestTheGuardOnInventories(t *testing.T) {
	tables := nodestatetest.New(t)
	// Each inventory is its time, and how many of the first nodes it lists.
	for name, c := range map[string]struct {
		nodes       int
		inventories [][2]int
		left        int
		held        bool
	}{
		"ten may always go":                     {11, [][2]int{{10, 1}}, 1, false},
		"eleven of twelve may not":              {12, [][2]int{{10, 1}}, 12, true},
		"55 percent may go":                     {100, [][2]int{{10, 45}}, 45, false},
		"56 percent may not":                    {100, [][2]int{{10, 44}}, 100, true},
		"agreement comes too soon":              {100, [][2]int{{10, 5}, {309, 5}}, 100, true},
		"agreement is timed from the first":     {100, [][2]int{{10, 5}, {200, 5}, {250, 5}, {310, 5}}, 5, false},
		"an empty one never agrees":             {100, [][2]int{{10, 0}, {900, 0}}, 100, true},
		"a contradiction starts the wait again": {100, [][2]int{{10, 5}, {400, 6}}, 100, true},
		"one that passes drops it":              {100, [][2]int{{10, 0}, {20, 99}}, 99, false},
		"also when it comes first":              {100, [][2]int{{20, 99}, {10, 0}}, 99, false},
		"only what was agreed on goes":          {100, [][2]int{{10, 30}, {400, 1}}, 30, true},
	} {
		backend := ownertest.NewBackend()
		tables.Send(t, xslices.Map(hostnames(c.nodes), func(n string) report.Report { return nodestatetest.Update(backend, 1, n, "a") })...)
		for _, inv := range c.inventories {
			reconcile(t, tables, inventory.Inventory{Backend: backend, TakenAt: ownertest.At(inv[0]), Entries: hostnames(inv[1])})
		}
		var (
			left int
			held bool
		)
		columns := database.Columns{
			"(SELECT count(*) FROM nodestate.v1_nodes WHERE backend = name AND present)": &left,
			"held_inventory_at IS NOT NULL":                                              &held,
		}
		err := database.One(t.Context(), tables.DB, columns, `SELECT {columns} FROM nodestate.v1_backends WHERE name = $1`, backend)
		ownertest.Must(t, err)
		if left != c.left || held != c.held {
			t.Errorf("%s: %d nodes are left and held is %v; want %d and %v", name, left, held, c.left, c.held)
		}
	}
}

func TestTheResendOfARestampedInventorySparesNewNodes(t *testing.T) {
	tables := nodestatetest.New(t)
	inv := inventory.Inventory{Backend: "b", ID: "same", Restamped: true, TakenAt: ownertest.At(1), Entries: []string{"old"}}
	reconcile(t, tables, inv)
	tables.Send(t, nodestatetest.Update("b", 2, "new", "a"))
	inv.TakenAt = ownertest.At(3)
	reconcile(t, tables, inv)
	ownertest.Expect(t, "the view", map[string]row{"new": {Label: "a"}}, rowsOf(t, tables, "b"))
}

// To the model, an inventory is a delete of each node that it lacks and that has been reported.
func TestInventoriesInAnyOrderGiveTheModelsTables(t *testing.T) {
	tables := nodestatetest.New(t)
	const isInventory = "inventory"
	nodes := []string{"n1", "n2"}
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		// An inventory lists only its Hostname.
		events := xslices.Map(ownertest.DistinctTimes(t, 10), func(at int) event {
			return drawEvent(t, at, "", "a", "b", isInventory)
		})
		for _, e := range slices.Concat(ownertest.Deliver(t, events)...) {
			switch e.Label {
			case isInventory:
				reconcile(t, tables, inventory.Inventory{Backend: backend, TakenAt: ownertest.At(e.At), Entries: []string{e.Hostname}})
			case "":
				tables.Send(t, nodestatetest.Delete(backend, e.At, e.Hostname))
			default:
				tables.Send(t, nodestatetest.Update(backend, e.At, e.Hostname, e.Label))
			}
		}
		var plain []event
		for _, e := range events {
			other := nodes[1-slices.Index(nodes, e.Hostname)]
			reportsOtherEarlier := func(r event) bool { return r.Hostname == other && r.At < e.At && len(r.Label) == 1 }
			switch {
			case e.Label != isInventory:
				plain = append(plain, e)
			case slices.ContainsFunc(events, reportsOtherEarlier):
				plain = append(plain, event{At: e.At, Hostname: other})
			}
		}
		want, _ := model(plain)
		ownertest.Expect(t, "the view", want, rowsOf(t, tables, backend))
	})
}

func TestAnInventoryIsAppliedOnlyUpToItsLimit(t *testing.T) {
	tables := nodestatetest.New(t)
	var applied []int
	reconciler := inventory.Reconciler{
		Outbox:  tables.Outbox,
		Log:     slog.New(slog.DiscardHandler),
		CatchUp: nodestatetest.CatchUp,
		Apply: func(_ context.Context, _ *outbox.Tx, inv inventory.Inventory) error {
			applied = append(applied, len(inv.Entries))
			return nil
		},
	}
	for over := range 2 {
		tables.Send(t, ownertest.Report("b", over, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_NodeInventory{
			NodeInventory: &operatorpb.NodeInventoryBody{Hostnames: slices.Repeat([]string{"n"}, inventory.MaxEntries+over)},
		}}))
	}
	for _, want := range []bool{true, false} {
		found, err := reconciler.Pass(t.Context())
		ownertest.Must(t, err)
		ownertest.Expect(t, "inventories were waiting", want, found)
	}
	ownertest.Expect(t, "sizes applied", []int{inventory.MaxEntries}, applied)
}
