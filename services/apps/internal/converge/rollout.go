package converge

import (
	"cmp"
	"slices"

	"example.com/muster/services/internal/model/jobs"
)

// roll replaces outdated copies a batch at a time. It stops for as long as a replacement is failing.
func (p *part) roll() {
	var (
		copies         = p.settled()
		outdated, away []*Copy
		inFlight       int
	)
	slices.SortFunc(copies, func(a, b *Copy) int { return cmp.Compare(a.Node, b.Node) })
	for _, c := range copies {
		switch current := c.Template == p.digest; {
		case !current && p.away(c):
			away = append(away, c)
		case !current:
			outdated = append(outdated, c)
		case c.Replaces && !c.Proven && !p.away(c):
			inFlight, p.stalled = inFlight+1, cmp.Or(p.stalled, p.failure(c))
		}
	}
	if p.rolling = inFlight+len(outdated) > 0; p.stalled != "" {
		return
	}
	budget := cmp.Or(int(p.GetRollout().GetBatch()), (len(copies)+9)/10) - inFlight
	// Replacing one that is not running takes nothing down.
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
	// Nodes that are out of reach get the spec last, when it has worked on all the others. One that is
	// in reach but closed keeps what it runs, as nothing could start in its place.
	for _, c := range away {
		if !p.rolling && (c.Job != jobs.Running || !p.stands(c.Node, jobs.Closed, jobs.Unfit)) {
			p.replace(c)
		}
	}
}

func (p *part) replace(c *Copy) {
	c.retire()
	p.add(c.Node).Replaces = true
}
