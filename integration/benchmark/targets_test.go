package benchmark

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
)

// The figures that targets are about.
const (
	nodesStored   = "node updates stored a second"
	usageStored   = "usage updates stored a second"
	nodeCeiling   = "node rows upserted a second, alone"
	usageCeiling  = "usage rows upserted a second, alone"
	acks          = "acks a second"
	unaryAcks     = "unary acks a second"
	produced      = "records produced a second, one at a time"
	osmoNodes     = "OSMO: node updates stored a second"
	osmoUsage     = "OSMO: usage updates stored a second"
	osmoAcks      = "OSMO: acks a second"
	visibleP99    = "report to visible, p99 in ms"
	failureP99    = "node delete to task failure, p99 in ms"
	massFailure   = "1,000 deletes to 8,000 failures, in s"
	smallFleet    = "node updates stored a second, 10,000 nodes in 200 backends"
	largeFleet    = "node updates stored a second, 100,000 nodes in 200 backends"
	pageP95       = "slowest kind of page, p95 in ms"
	memory        = "largest service, in MiB"
	churnGrowth   = "largest growth in the second half of the churn, in %"
	leased        = "leases a second, 10,000 nodes and a million jobs"
	leaderMemory  = "peak memory of the scheduler at that size, in MiB"
	leaseP99      = "submit to lease when idle, p99 in ms"
	changeReach   = "a change reaches 5,000 nodes, in s"
	steadyCPU     = "2,000 mixed reports a second, in % of a core"
	inJSON        = ", JSON records"
	withOneWorker = ", 1 worker"
	withThree     = ", 3 workers"

	watchMemory      = "more memory for 1,000 watches of any kind, in MiB"
	overloadFailures = "overload: heavy requests that failed or timed out, in %"
	overloadProbes   = "overload: probes or lookups that failed, in %"

	gpuCPU     = "100,000 GPUs: all processes, in % of a core"
	gpuMemory  = "100,000 GPUs: peak memory of devices, in MiB"
	gpuUnused  = "muster gpus --unused, slowest grouping, p95 in ms"
	gpuStorage = "100,000 GPUs: tables after 400 days, in GB"

	lemonPrecision = "simulated bad nodes: precision, in %"
	lemonRecall    = "simulated bad nodes: recall, in %"

	runJudged     = "a run of 4,096 ranks fails, until it is judged, in ms"
	runPageOpened = "the page of that run, until its picture is drawn, in ms"
)

// A sheet holds every run of every figure.
type sheet struct {
	names []string
	runs  map[string][]float64
}

var figures = sheet{runs: map[string][]float64{}}

func (s *sheet) add(name string, value float64) {
	if s.runs[name] == nil {
		s.names = append(s.names, name)
	}
	s.runs[name] = append(s.runs[name], value)
}

// median is NaN for what was not measured.
func (s *sheet) median(name string) float64 { return percentile(s.runs[name], 50) }

func percentile(values []float64, p int) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[(len(values)-1)*p/100]
}

type target struct {
	name           string
	figure         float64
	least, highest float64
}

func (s *sheet) targets() []target {
	atLeast := func(name string, figure, least float64) target { return target{name, figure, least, math.Inf(1)} }
	under := func(name string, figure, highest float64) target { return target{name, figure, math.Inf(-1), highest} }
	m := s.median
	best := func(name string) float64 { return max(m(name+withOneWorker), m(name+withThree)) }
	return []target{
		atLeast("node updates stored, times OSMO's best", m(nodesStored)/best(osmoNodes), 40),
		atLeast("node updates stored, % of the ceiling", 100*m(nodesStored)/m(nodeCeiling), 45),
		atLeast("usage updates stored, times OSMO's best", m(usageStored)/best(osmoUsage), 60),
		atLeast("usage updates stored, % of the ceiling", 100*m(usageStored)/m(usageCeiling), 45),
		atLeast("node updates with JSON records, % of protobuf's rate", 100*m(nodesStored+inJSON)/m(nodesStored), 65),
		atLeast("acks, times OSMO's listener", m(acks)/m(osmoAcks), 8),
		atLeast("one unary sender, % of producing one at a time", 100*m(unaryAcks)/m(produced), 50),
		under(steadyCPU, m(steadyCPU), 80),
		under(visibleP99, m(visibleP99), 60),
		under(failureP99, m(failureP99), 150),
		under(idleTransactions, m(idleTransactions), 10),
		under(idleCPU, m(idleCPU), 2),
		under(sumsP95, m(sumsP95), 200),
		under(sumsAge, m(sumsAge), 2000),
		under(massFailure, m(massFailure), 2),
		under("fall in rate from 10,000 to 100,000 nodes, in %", 100*(1-m(largeFleet)/m(smallFleet)), 25),
		under(pageP95, m(pageP95), 100),
		under(memory, m(memory), 256),
		under(churnGrowth, m(churnGrowth), 10),
		atLeast(leased, m(leased), 5000),
		under(leaderMemory, m(leaderMemory), 2048),
		under(leaseP99, m(leaseP99), 100),
		under(changeReach, m(changeReach), 5),
		under(watchMemory, percentile(s.runs[watchMemory], 100), 128),
		under(overloadFailures, m(overloadFailures), 0.1),
		under(overloadProbes, m(overloadProbes), 0.1),
		under(gpuCPU, m(gpuCPU), 50),
		under(gpuMemory, m(gpuMemory), 256),
		under(gpuUnused, m(gpuUnused), 300),
		under(gpuStorage, m(gpuStorage), 50),
		atLeast(lemonPrecision, m(lemonPrecision), 85),
		atLeast(lemonRecall, m(lemonRecall), 85),
		under(runJudged, m(runJudged), 2000),
		under(runPageOpened, m(runPageOpened), 1000),
	}
}

func (s *sheet) print(out io.Writer) {
	if len(s.names) == 0 {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nFIGURE\tMEDIAN\tRANGE\tRUNS")
	for _, name := range s.names {
		runs := s.runs[name]
		fmt.Fprintf(table, "%s\t%.1f\t%.1f to %.1f\t%d\n", name, s.median(name), slices.Min(runs), slices.Max(runs), len(runs))
	}
	fmt.Fprintln(table, "\nTARGET\tFIGURE\tWANTED\t")
	for _, t := range s.targets() {
		wanted, verdict := fmt.Sprintf("at least %.4g", t.least), "missed"
		if math.IsInf(t.least, -1) {
			wanted = fmt.Sprintf("under %g", t.highest)
		}
		if t.figure >= t.least && t.figure < t.highest {
			verdict = "met"
		}
		if !math.IsNaN(t.figure) {
			fmt.Fprintf(table, "%s\t%.1f\t%s\t%s\n", t.name, t.figure, wanted, verdict)
		}
	}
	_ = table.Flush() // There is nowhere else to say so.
}
