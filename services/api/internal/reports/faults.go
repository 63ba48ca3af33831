package reports

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
	"example.com/muster/services/internal/timeline"
)

// goneAfter is how long a removed node counts as down if it has not come back since.
const goneAfter = 7 * timeline.Day

// A tally sums the faults of nodes over a period. It knows nothing of SQL.
type tally struct {
	start, end time.Time

	fleet counts
	seen  int32
	nodes []*musterv1.NodeReliability
	edges []edge
}

type counts struct {
	faults   [timeline.LostGPUs + 1]int32
	up, down float64
}

// An edge is where the number of nodes that are down moves by one.
type edge struct {
	at time.Time
	by int32
}

// addNode takes all of a node's phases, also those outside the period.
func (t *tally) addNode(key record.NodeKey, phases []timeline.Phase) {
	var (
		own       counts
		lastFault time.Time
		wasDown   bool
		node      = &musterv1.NodeReliability{Backend: key.Backend, Hostname: key.Hostname}
		states    = timeline.Resolve(phases)
		edges     = len(t.edges)
	)
	horizon := t.end
	if gone := goneSince(states); !gone.IsZero() {
		horizon = report.Earliest(horizon, gone.Add(goneAfter))
	}
	for i, state := range states {
		if !state.At.Before(horizon) {
			break
		}
		from, until := report.Latest(state.At, t.start), horizon
		if i+1 < len(states) {
			until = report.Earliest(until, states[i+1].At)
		}
		down := state.Fault != timeline.NoFault
		if down && !wasDown {
			if lastFault = state.At; !state.At.Before(t.start) {
				own.faults[state.Fault]++
			}
		}
		wasDown = down
		switch {
		case !until.After(t.start) && state.At.Before(t.start):
		case down:
			own.down += until.Sub(from).Hours()
			t.edges = append(t.edges, edge{from, 1}, edge{until, -1})
		case state.Up:
			own.up += until.Sub(from).Hours()
		}
	}
	affected := len(t.edges) > edges
	if affected || own.up > 0 {
		t.seen++
	}
	t.fleet.add(own)
	if affected {
		node.Reliability, node.LastFaultAt, node.Down = own.reliability(), timestamppb.New(lastFault), wasDown && horizon.Equal(t.end)
		t.nodes = append(t.nodes, node)
	}
}

// goneSince is when the node was removed, or zero if it exists.
func goneSince(states []timeline.State) (since time.Time) {
	for _, state := range slices.Backward(states) {
		if state.Removal == "" {
			break
		}
		since = state.At
	}
	return since
}

func (c *counts) add(other counts) {
	c.up, c.down = c.up+other.up, c.down+other.down
	for fault, n := range other.faults {
		c.faults[fault] += n
	}
}

func (c counts) reliability() *musterv1.Reliability {
	r := &musterv1.Reliability{
		Removals: c.faults[timeline.Removed], NotReady: c.faults[timeline.NotReady], GpuLosses: c.faults[timeline.LostGPUs],
		DowntimeHours: round(c.down), UptimeHours: round(c.up),
	}
	if r.Faults = r.GetRemovals() + r.GetNotReady() + r.GetGpuLosses(); r.GetFaults() > 0 {
		r.HoursBetweenFailures = new(round(c.up / float64(r.GetFaults())))
	}
	return r
}

// report holds every node that was down.
func (t *tally) report() *musterv1.GetReliabilityResponse {
	slices.SortFunc(t.nodes, worstFirst)
	resp := &musterv1.GetReliabilityResponse{
		StartTime: timestamppb.New(t.start), EndTime: timestamppb.New(t.end), Fleet: t.fleet.reliability(),
		NodeCount: t.seen, AffectedNodeCount: int32(len(t.nodes)), Nodes: t.nodes,
	}
	// A node that returns at the moment another fails was not down with it.
	slices.SortFunc(t.edges, func(a, b edge) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.by, b.by)) })
	var down int32
	for _, e := range t.edges {
		if down += e.by; down > resp.GetMostDownAtOnce() {
			resp.MostDownAtOnce, resp.MostDownAt = down, timestamppb.New(e.at)
		}
	}
	return resp
}

func worstFirst(a, b *musterv1.NodeReliability) int {
	return cmp.Or(
		cmp.Compare(b.GetReliability().GetFaults(), a.GetReliability().GetFaults()),
		cmp.Compare(b.GetReliability().GetDowntimeHours(), a.GetReliability().GetDowntimeHours()),
		cmp.Compare(a.GetBackend(), b.GetBackend()), cmp.Compare(a.GetHostname(), b.GetHostname()))
}
