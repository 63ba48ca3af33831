package converge

import (
	"cmp"
	"slices"

	"example.com/muster/services/internal/model/jobs"
)

// roll replaces outdated copies a batch at a time. It stops for as long as a replacement is failing.
func (p *componentStep) roll() {
	var (
		outdated, blocked []*Copy
		inFlight          int
	)
	copies := p.activeCopies()
	slices.SortFunc(copies, func(a, b *Copy) int { return cmp.Compare(a.Node, b.Node) })
	for _, c := range copies {
		upToDate := c.Template == p.digest
		switch {
		case !upToDate && p.nodeBlocked(c):
			blocked = append(blocked, c)
		case !upToDate:
			outdated = append(outdated, c)
		case c.Replaces && !c.Proven && !p.nodeBlocked(c):
			inFlight++
			p.stalled = cmp.Or(p.stalled, p.failure(c))
		}
	}
	p.rolling = inFlight+len(outdated) > 0
	if p.stalled != "" {
		return
	}
	tenth := (len(copies) + 9) / 10
	budget := cmp.Or(int(p.GetRollout().GetBatch()), tenth) - inFlight
	// Replacing a copy that is not running takes nothing down, so it need not wait for the budget.
	for _, c := range outdated {
		if c.Job != jobs.Running {
			p.replace(c)
			budget--
		}
	}
	for _, c := range outdated {
		if c.Wanted && budget > 0 {
			p.replace(c)
			budget--
		}
	}
	if p.rolling {
		return
	}
	// Nodes that cannot start a copy get the spec last, when it has worked on all the others. A node that
	// is connected but refuses the job keeps what it runs, since nothing could start in its place.
	for _, c := range blocked {
		if c.Job != jobs.Running || !p.hasStanding(c.Node, jobs.Closed, jobs.Unfit) {
			p.replace(c)
		}
	}
}

func (p *componentStep) replace(c *Copy) {
	c.retire()
	p.add(c.Node).Replaces = true
}
