package rule

import (
	"slices"
	"time"
)

// A Guard keeps a mistaken inventory from removing a cluster. OSMO's operator sends an empty one
// whenever it starts while it cannot list nodes.
type Guard struct {
	// An inventory is held if it is empty, or would remove over both this share and this count.
	Percent, Count int
	// AgreeAfter is how much later a second inventory must be for its agreement to apply a held one.
	AgreeAfter time.Duration
}

// An Inventory is a list of a backend's nodes, compared with the nodes that exist.
type Inventory struct {
	TakenAt time.Time
	// Vouched says that the agent is sure that the list is complete.
	Vouched bool
	Listed  map[string]bool
	// Existing counts the backend's nodes, and Missing names those that the inventory would remove.
	Existing int
	Missing  []string
}

// An InventoryState says what has become of an inventory. The values are stored.
type InventoryState string

// The states of an inventory.
const (
	Applied InventoryState = "applied"
	Held    InventoryState = "held"
	Dropped InventoryState = "dropped"
)

// Evaluate gives the state of a new inventory. superseded says that a later one has already been applied.
func (g Guard) Evaluate(inv Inventory, superseded bool) InventoryState {
	switch {
	case g.passes(inv):
		return Applied
	case superseded:
		return Dropped
	}
	return Held
}

// Review gives the state of a held inventory once a later one has come.
func (g Guard) Review(held, later Inventory) InventoryState {
	contradicts := slices.ContainsFunc(held.Missing, func(hostname string) bool { return later.Listed[hostname] })
	switch {
	case contradicts || g.passes(later):
		return Dropped
	case len(later.Listed) > 0 && later.TakenAt.Sub(held.TakenAt) >= g.AgreeAfter:
		return Applied
	}
	return Held
}

// passes says whether an inventory may be applied without being confirmed.
func (g Guard) passes(inv Inventory) bool {
	removesTooMany := len(inv.Missing) > g.Count && 100*len(inv.Missing) > g.Percent*inv.Existing
	return inv.Vouched || (len(inv.Listed) > 0 && !removesTooMany)
}
