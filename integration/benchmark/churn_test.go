package benchmark

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"example.com/muster/integration/internal/stack"
)

var churn = flag.Duration("churn", 10*time.Minute, "how long the steady churn lasts")

// BenchmarkChurn compares the last quarter of a steady load with the second. Growth is measured
// against a floor too, since a lag that goes from 3 records to 6 has not doubled in any useful sense.
func BenchmarkChurn(b *testing.B) {
	in := newSite(b).install(b, stack.Protobuf, stack.All...)
	in.load(b, "--kind=mixed --nodes=5000 --messages=5000")
	count := func(query string) func() float64 { return func() float64 { return float64(in.Count(b, query)) } }
	gauges := []struct {
		name  string
		floor float64
		read  func() float64
	}{
		{"lag, in records", 5 * steadyRate, func() float64 { return float64(in.backlog(b)) }},
		{"services' memory, in MiB", 0, func() (sum float64) {
			for _, p := range in.Replicas(stack.All...) {
				sum += p.Metric(b, "process_resident_memory_bytes") / (1 << 20)
			}
			return sum
		}},
		{"outboxes, in KiB", 64 << 10, count(`SELECT (pg_total_relation_size('nodestate.outbox') + pg_total_relation_size('taskfailure.outbox')) / 1024`)},
		{"node table, in KiB", 0, count(`SELECT pg_total_relation_size('nodestate.nodes') / 1024`)},
	}
	wait := startLoad(b, in.args("--kind=mixed", "--acks-only", "--nodes=5000", fmt.Sprint("--rate=", steadyRate), fmt.Sprint("--messages=", int(churn.Seconds())*steadyRate)))
	const readings = 120
	series := make([][]float64, len(gauges))
	for tick := time.Tick(*churn / readings); len(series[0]) < readings; <-tick {
		for i, g := range gauges {
			series[i] = append(series[i], g.read())
		}
	}
	wait()
	in.awaitQuiet(b)
	in.measureDisk(b)
	growth := 0.0
	for i, g := range gauges {
		earlier, later := slices.Max(series[i][readings/4:readings/2]), slices.Max(series[i][3*readings/4:])
		figures.add("churn, second quarter: most "+g.name, earlier)
		figures.add("churn, last quarter: most "+g.name, later)
		growth = max(growth, 100*(later-earlier)/max(earlier, g.floor))
	}
	figures.add(churnGrowth, growth)
	figures.add("churn: updates of nodes that were heap-only, in %",
		count(`SELECT 100 * n_tup_hot_upd / n_tup_upd FROM pg_stat_user_tables WHERE relid = 'nodestate.nodes'::regclass`)())
}
