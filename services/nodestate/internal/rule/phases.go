package rule

import (
	"slices"
	"time"

	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/timeline"
)

// A Run is a removal, or consecutive reports with the same facts.
type Run struct {
	// Last is zero if there is only one report, and in the node's newest run of reports: that one
	// lasts to the node's own time, so a report that adds to it need not write it.
	First, Last report.Stamp
	timeline.Facts
	// Standing is the node's as the run began. It is nil until it has been worked out.
	Standing *timeline.Checkpoint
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

// Anchored says whether the first run's standing holds in spite of news from since on, so that
// nothing earlier is needed.
func Anchored(runs []Run, since time.Time) bool {
	return len(runs) > 0 && runs[0].Standing != nil && runs[0].Removal == "" && runs[0].First.Time.Before(since)
}

// Retell works out how news changes a node's episodes, and gives the merged runs their standings.
// It takes the runs and cordons as they were and as they are: those from an anchor on, or else all.
func Retell(runs, merged []Run, since time.Time, cordons, mergedCordons []timeline.Cordon) []timeline.Episode {
	var from timeline.Checkpoint
	if Anchored(runs, since) {
		from, merged[0].Standing = *runs[0].Standing, runs[0].Standing
		runs, merged = runs[1:], merged[1:]
	}
	known, _ := from.Follow(timeline.Past{Phases: phasesOf(runs), Cordons: cordons})
	episodes, standings := from.Follow(timeline.Past{Phases: phasesOf(merged), Cordons: mergedCordons})
	for i := range merged {
		merged[i].Standing = &standings[i]
	}
	return timeline.ChangedEpisodes(known, episodes)
}

func phasesOf(runs []Run) []timeline.Phase {
	phases := make([]timeline.Phase, len(runs))
	for i, run := range runs {
		phases[i] = timeline.Phase{At: run.First.Time, Facts: run.Facts}
	}
	return phases
}
