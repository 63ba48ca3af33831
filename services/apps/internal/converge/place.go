package converge

import (
	"cmp"
	"maps"
	"slices"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/jobs"
)

// crowdedAfter is how long a copy waits for room that something else took, if it could go elsewhere.
const crowdedAfter = 15 * time.Second

func isCounted(p *musterv1.Placement) bool { return p.Count != nil }

func setOf(nodes []string) map[string]bool {
	set := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		set[node] = true
	}
	return set
}

func (p *part) place() {
	for _, c := range p.settled() {
		// Somebody has cancelled its job.
		if jobs.IsFinal(c.Job) {
			c.retire()
			p.add(c.Node)
		}
	}
	switch placement := p.GetPlacement(); {
	case isCounted(placement):
		p.placeCount(int(placement.GetCount()))
	case placement.GetEveryNode():
		p.placeEverywhere(setOf(placement.GetExcept()))
	default:
		p.placeNamed(setOf(placement.GetNodes()))
	}
}

func (p *part) placeNamed(missing map[string]bool) {
	for _, c := range p.copies {
		if c.Wanted && !c.Leaving && !missing[c.Node] {
			c.retire()
		} else if c.Wanted {
			delete(missing, c.Node)
		}
	}
	for node := range missing {
		p.add(node)
	}
}

// gone does not take the scheduler's ignorance for a loss, as its tables may be being rebuilt.
func (p *part) gone(c *Copy) bool {
	return p.stands(c.Node, jobs.Lost) || (p.stands(c.Node, jobs.Unknown) && c.Job == jobs.Queued && p.failure(c) != "")
}

// vacant lists the matching nodes that have no copy, those with the fewest tasks first.
func (p *part) vacant(standings ...string) []*musterv1.Place {
	vacant := maps.Clone(p.places)
	for _, c := range p.copies {
		delete(vacant, c.Node)
	}
	maps.DeleteFunc(vacant, func(node string, _ *musterv1.Place) bool { return !p.stands(node, standings...) || !p.described(node) })
	return slices.SortedFunc(maps.Values(vacant), func(a, b *musterv1.Place) int {
		return cmp.Or(cmp.Compare(a.GetTasks(), b.GetTasks()), cmp.Compare(a.GetNode(), b.GetNode()))
	})
}

func (p *part) placeEverywhere(except map[string]bool) {
	for _, c := range p.settled() {
		if except[c.Node] || p.gone(c) || p.stands(c.Node, jobs.Unfit) || !p.described(c.Node) {
			c.retire()
		}
	}
	for _, place := range p.vacant(jobs.Open, jobs.Closed, jobs.Disconnected) {
		if !except[place.GetNode()] {
			p.add(place.GetNode())
		}
	}
}

func (p *part) crowdedOut(c *Copy) bool {
	return c.Job == jobs.Queued && c.Failures == 0 && p.places[c.Node].GetObstacle() != "" && p.view.Now.Sub(c.Since) > crowdedAfter
}

func healthiestFirst(a, b *Copy) int {
	rank := func(c *Copy) int { return slices.Index([]string{jobs.Starting, jobs.Running, Ready}, c.Actual) }
	return cmp.Or(cmp.Compare(rank(b), rank(a)), a.Since.Compare(b.Since), cmp.Compare(a.Node, b.Node))
}

// placeCount keeps a copy that has to go until another has proven itself.
func (p *part) placeCount(count int) {
	var staying, departing []*Copy
	for _, c := range slices.SortedFunc(slices.Values(p.settled()), healthiestFirst) {
		switch {
		case p.gone(c):
			c.retire()
		case p.stands(c.Node, jobs.Silent, jobs.Drained, jobs.Unfit) || !p.described(c.Node) || p.crowdedOut(c):
			departing = append(departing, c)
		case len(staying) < count:
			staying = append(staying, c)
		default:
			c.retire()
		}
	}
	for _, place := range p.vacant(jobs.Open) {
		if len(staying) < count && place.GetObstacle() == "" {
			staying = append(staying, p.add(place.GetNode()))
		}
	}
	proven := len(slices.DeleteFunc(staying, func(c *Copy) bool { return !c.Proven }))
	for _, c := range departing[min(len(departing), count-proven):] {
		c.retire()
	}
}
