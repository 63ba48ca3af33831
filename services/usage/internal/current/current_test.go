package current_test

import (
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/current"
	"example.com/muster/services/usage/internal/schema"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

type event struct {
	At       int
	Hostname string
	Removal  bool
}

// model goes through the events in time order, with a removal after any report of the same time.
// Each report uses as many CPUs as its time.
func model(events []event) map[string]string {
	place := func(e event) int {
		if e.Removal {
			return 2*e.At + 1
		}
		return 2 * e.At
	}
	cpus := map[string]string{}
	for _, e := range slices.SortedFunc(slices.Values(events), func(a, b event) int { return place(a) - place(b) }) {
		cpus[e.Hostname] = strconv.Itoa(e.At)
		if e.Removal {
			delete(cpus, e.Hostname)
		}
	}
	return cpus
}

func TestAnyOrderGivesTheModelsTables(t *testing.T) {
	tables := ownertest.New(t, "usage", schema.Migrations(), current.Apply)
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		events := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) event {
			return event{
				At:       rapid.IntRange(1, 6).Draw(t, "at"),
				Hostname: rapid.SampledFrom([]string{"n1", "n2"}).Draw(t, "node"),
				Removal:  rapid.Bool().Draw(t, "removal"),
			}
		}), 1, 12).Draw(t, "events")

		for _, some := range ownertest.Deliver(t, events) {
			var batch consume.Batch
			for _, e := range some {
				if e.Removal {
					batch.NodeChanges = append(batch.NodeChanges, ownertest.Removal(backend, e.At, e.Hostname))
					continue
				}
				batch.Reports = append(batch.Reports, ownertest.Report(backend, e.At, &operatorpb.ListenerMessage{
					Body: &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{
						Hostname:    e.Hostname,
						UsageFields: map[string]string{"cpu": strconv.Itoa(e.At)},
					}},
				}))
			}
			ownertest.Must(t, tables.Write(t.Context(), batch))
		}

		got := map[string]string{}
		var hostname, cpu string
		columns := database.Columns{"hostname": &hostname, "usage ->> 'cpu'": &cpu}
		ownertest.Must(t, database.ForEach(t.Context(), tables.DB, columns,
			`SELECT {columns} FROM usage.v1_node_usage WHERE backend = @backend`,
			database.Args{"backend": backend}, func() error {
				got[hostname] = cpu
				return nil
			}))
		ownertest.Expect(t, "the view", model(events), got)
	})
}
