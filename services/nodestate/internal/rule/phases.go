package rule

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
	"example.com/muster/services/internal/timeline"
)

// A Run is a removal, or consecutive reports with the same facts.
type Run struct {
	// Last is zero if there is only one report, and in the node's newest run of reports: that one
	// lasts to the node's own time, so a report that adds to it need not write it.
	First, Last report.Stamp
	timeline.Facts
}

// factsOf picks from a report's description what is kept of it for the reports.
func factsOf(d Description) timeline.Facts {
	facts := timeline.Facts{
		Available: d.Available, Unready: d.Unready, ScalingDown: d.Details.ScalingDown,
		Model: record.Shorten(d.Details.Labels.Get("nvidia.com/gpu.product"), report.MaxNameBytes),
		Cordoned: slices.ContainsFunc(d.Details.Taints, func(t *operatorpb.Taint) bool {
			return t.GetKey() == "node.kubernetes.io/unschedulable"
		}),
	}
	allocatable, readable := timeline.GPUsIn(d.Details.Allocatable)
	facts.Allocatable, facts.Unreadable = allocatable, !readable
	facts.Capacity, _ = timeline.GPUsIn(d.Details.Capacity)
	for name, amount := range d.Details.Allocatable {
		facts.Sliced = facts.Sliced || (strings.HasPrefix(name, "nvidia.com/mig-") && amount != "0")
	}
	return facts
}

func digestOf(facts timeline.Facts) int64 {
	encoded, _ := json.Marshal(&facts) // Plain fields always encode.
	sum := sha256.Sum256(encoded)
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// MergeRuns puts reports and removals, each a run of its own, in their place among a node's latest
// runs, whose newest report is at newest. One that falls inside a run splits it. Only a run's ends
// are known, so its second part is taken to begin at its last report.
func MergeRuns(runs []Run, newest report.Stamp, news []Run) []Run {
	points := slices.Clone(news)
	open := newestOfReports(runs)
	for i, run := range runs {
		last := run.Last
		if i == open {
			last = newest
		}
		points = append(points, Run{First: run.First, Facts: run.Facts})
		if last.Time.After(run.First.Time) {
			points = append(points, Run{First: last, Facts: run.Facts})
		}
	}
	slices.SortStableFunc(points, func(a, b Run) int { return a.First.Compare(b.First) })

	var merged []Run
	for i, point := range points {
		switch end := len(merged) - 1; {
		case isReplaced(point, points[i+1:]):
		case end >= 0 && point.Removal == "" && merged[end].Facts == point.Facts:
			merged[end].Last = point.First
		default:
			merged = append(merged, point)
		}
	}
	if open := newestOfReports(merged); open >= 0 {
		merged[open].Last = report.Stamp{}
	}
	return merged
}

// isReplaced applies the rule that between equal times the later receipt wins.
func isReplaced(point Run, later []Run) bool {
	for _, other := range later {
		if !other.First.Time.Equal(point.First.Time) {
			break
		}
		if (other.Removal == "") == (point.Removal == "") {
			return true
		}
	}
	return false
}

func newestOfReports(runs []Run) int {
	for i, run := range slices.Backward(runs) {
		if run.Removal == "" {
			return i
		}
	}
	return -1
}
