// Package rule says what a request to apply pools changes. It knows nothing of SQL.
package rule

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/pool"
)

// Check refuses a list of pools that cannot be applied, whatever is stored.
func Check(pools []*musterv1.Pool) error {
	if len(pools) == 0 {
		return errors.New("no pools are listed; the last one can only be deleted by name")
	}
	seen := map[string]bool{}
	for _, p := range pools {
		if err := pool.Check(p); err != nil {
			return fmt.Errorf("pool %.70q: %w", p.GetName(), err)
		}
		if seen[p.GetName()] {
			return fmt.Errorf("pool %q is listed twice", p.GetName())
		}
		seen[p.GetName()] = true
	}
	return nil
}

// Plan returns a change for each listed pool, in order. With prune, the deletions of the other stored
// pools follow, by name. It fails if there would be too many pools.
func Plan(stored, listed []*musterv1.Pool, prune bool) ([]*musterv1.PoolChange, error) {
	unlisted := map[string]*musterv1.Pool{}
	for _, p := range stored {
		unlisted[p.GetName()] = p
	}
	var changes []*musterv1.PoolChange
	for _, p := range listed {
		change := &musterv1.PoolChange{Name: p.GetName(), Before: unlisted[p.GetName()], After: p}
		switch {
		case change.GetBefore() == nil:
			change.Action = fleet.ActionCreated
		case proto.Equal(change.GetBefore(), p):
			change.Action = fleet.ActionUnchanged
		default:
			change.Action = fleet.ActionChanged
		}
		changes = append(changes, change)
		delete(unlisted, p.GetName())
	}
	if prune {
		for _, name := range slices.Sorted(maps.Keys(unlisted)) {
			changes = append(changes, &musterv1.PoolChange{Name: name, Action: fleet.ActionDeleted, Before: unlisted[name]})
		}
		clear(unlisted)
	}
	if len(listed)+len(unlisted) > pool.MaxPools {
		return nil, fmt.Errorf("there can be at most %d pools", pool.MaxPools)
	}
	return changes, nil
}
