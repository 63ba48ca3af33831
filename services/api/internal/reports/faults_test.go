package reports

import (
	"fmt"
	"testing"
	"time"

	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/ownertest"
)

var kinds = map[rune]timeline.Facts{
	'.': {Available: true, Allocatable: 8000},
	'7': {Available: true, Allocatable: 7000},
	'm': {Available: true, Sliced: true},
	'?': {Available: true, Unreadable: true},
	'n': {Unready: true, Allocatable: 8000},
	'c': {Cordoned: true, Allocatable: 8000},
	's': {ScalingDown: true, Allocatable: 8000},
	'p': {Available: true, Reclaimed: true, Allocatable: 8000},
	'x': {Removal: fleet.RemovedByDelete},
	'r': {Removal: fleet.RemovedByRetiring},
}

func hour(n int) time.Time { return ownertest.At(3600 * n) }

// tallyOf reads each story as a node's hours, a letter for each.
func tallyOf(start, end int, stories ...string) *tally {
	sum := &tally{start: hour(start), end: hour(end)}
	for i, story := range stories {
		var phases []timeline.Phase
		for at, kind := range story {
			phases = append(phases, timeline.Phase{At: hour(at), Facts: kinds[kind]})
		}
		sum.addNode(fleet.NodeKey{Hostname: fmt.Sprint(i)}, timeline.Past{Phases: phases})
	}
	return sum
}

func TestWhatCountsAsAFault(t *testing.T) {
	type figures struct{ Removals, NotReady, GPULosses, Down, Up int }
	for _, c := range []struct {
		name, story string
		start, end  int
		want        figures
	}{
		{"a removal", "..xx.", 0, 5, figures{1, 0, 0, 2, 3}},
		{"one fault that changes form", ".nxn7.", 0, 6, figures{0, 1, 0, 4, 2}},
		{"lost GPUs", ".77.7", 0, 5, figures{0, 0, 2, 3, 2}},
		{"slicing", "..mm", 0, 4, figures{Up: 4}},
		{"an unreadable quantity", ".?.", 0, 3, figures{Up: 3}},
		{"a cordon", ".cc.", 0, 4, figures{Up: 4}},
		{"scaling down and up", ".sxxn.", 0, 6, figures{Up: 2}},
		{"retiring", "..r", 0, 5, figures{Up: 2}},
		{"retiring a node that is down", ".nr", 0, 5, figures{0, 1, 0, 1, 1}},
		{"a delete of what was never there", "x", 0, 5, figures{}},
		{"a fault from before the period", ".xxx.", 2, 5, figures{Down: 2, Up: 1}},
		{"faults outside the period", ".x..x.", 2, 4, figures{Up: 2}},
		{"a node that never returns", ".x", 0, 1000, figures{1, 0, 0, 168, 1}},
	} {
		r := tallyOf(c.start, c.end, c.story).report().GetFleet()
		ownertest.Expect(t, c.name, c.want, figures{
			int(r.GetRemovals()), int(r.GetNotReady()), int(r.GetGpuLosses()), int(r.GetDowntimeHours()), int(r.GetUptimeHours()),
		})
	}
}

func TestPlannedAndSpotDeparturesAreCountedApart(t *testing.T) {
	// The last node's notice comes to nothing.
	r := tallyOf(0, 5, ".cnx.", ".sx", ".pnx", ".p.").report().GetFleet()
	ownertest.Expect(t, "faults, planned, spot", []int32{0, 2, 1}, []int32{r.GetFaults(), r.GetPlannedDepartures(), r.GetSpotReclaims()})
}

func TestTheFleetsFiguresAndTheWorstFirst(t *testing.T) {
	r := tallyOf(0, 6, ".x....", "..nnn.", "...7.x", "......").report()
	var nodes []string
	for _, n := range r.GetNodes() {
		nodes = append(nodes, fmt.Sprint(n.GetHostname(), " ", n.GetReliability().GetHoursBetweenFailures(), n.GetDown()))
	}
	ownertest.Expect(t, "nodes", []string{"2 2 true", "1 3 false", "0 5 false"}, nodes)
	ownertest.Expect(t, "nodes, affected, most at once", []int32{4, 3, 2},
		[]int32{r.GetNodeCount(), r.GetAffectedNodeCount(), r.GetMostDownAtOnce()})
	ownertest.Expect(t, "when", hour(3), r.GetMostDownAt().AsTime())
	ownertest.Expect(t, "hours between failures", 18.0/4, r.GetFleet().GetHoursBetweenFailures())
}
