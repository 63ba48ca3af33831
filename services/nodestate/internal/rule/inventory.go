package rule

import (
	"slices"
	"time"
)

// A Guard keeps a mistaken inventory from removing a cluster. OSMO's operator sends an empty one
// whenever it starts while it cannot list nodes.
type Guard struct {
	// An inventory is suspect if it is empty, or would remove over both this share and this count.
	Percent, Count int
	// AgreeAfter is how much later an inventory must be for its agreement to count.
	AgreeAfter time.Duration
}

// An Inventory is a list of a backend's nodes, seen against the nodes that exist.
type Inventory struct {
	TakenAt time.Time
	Vouched bool
	Listed  map[string]bool
	// Missing holds the existing nodes that it would remove.
	Missing []string
}

// A Verdict is what becomes of an inventory.
type Verdict string

// The verdicts.
const (
	Apply Verdict = "applied"
	Hold  Verdict = "held"
	Drop  Verdict = "dropped"
)

// Passes says whether an inventory may apply unconfirmed to a backend of so many nodes.
func (g Guard) Passes(inv Inventory, existing int) bool {
	sweeping := len(inv.Missing) > g.Count && 100*len(inv.Missing) > g.Percent*existing
	return inv.Vouched || (len(inv.Listed) > 0 && !sweeping)
}

// Review says what a later inventory means for one that is held.
func (g Guard) Review(held, later Inventory, existing int) Verdict {
	contradicts := slices.ContainsFunc(held.Missing, func(hostname string) bool { return later.Listed[hostname] })
	switch {
	case contradicts || g.Passes(later, existing):
		return Drop
	case len(later.Listed) > 0 && later.TakenAt.Sub(held.TakenAt) >= g.AgreeAfter:
		return Apply
	}
	return Hold
}
