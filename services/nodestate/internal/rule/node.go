// Package rule says what reports do to a node. It knows nothing of Kafka or SQL.
//
// A node is its newest report and the set of its removals. Neither depends on the order in which
// reports arrive, and everything else is derived from them.
package rule

import (
	"slices"
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/timeline"
)

// Kinds of change.
const (
	Added    = "added"
	Changed  = "changed"
	Removed  = "removed"
	Snapshot = "snapshot"
)

// A Node is everything known of one hostname.
type Node struct {
	fleet.NodeKey
	// Reported is zero if only removals have been heard of.
	Reported    report.Stamp
	Description Description
	// Removals is in time order. Those before the newest report may be left out, unless the report
	// being applied could repeat them.
	Removals []Removal
	// LastReceived is the receipt of the last report of any age. A removed node is remembered from then.
	LastReceived time.Time
	// Cordon is nil for most nodes. No report changes it.
	Cordon *Cordon
}

// A Removal is a moment at which the node was gone.
type Removal struct {
	report.Stamp
	Reason string
	// MessageUUID and Restamped describe the delete, if it was one.
	MessageUUID string
	Restamped   bool
}

// A Change is to be published and kept as history.
type Change struct {
	Kind string
	Time time.Time
	// Removal is set if Kind is Removed.
	Removal *Removal
	// Restated is for a change that only repeats what has been published, and so is not history.
	Restated bool
	// Decision is set for a cordon, drain or uncordon.
	Decision *Decision
	// Episodes are those that are new, have changed or are withdrawn.
	Episodes []timeline.Episode

	// The node after the change.
	Reported    report.Stamp
	Description Description
	EndedBy     *Removal
	Cordon      *Cordon
}

// Exists says whether the node was there after the change.
func (c Change) Exists() bool { return !c.Reported.Time.IsZero() && c.EndedBy == nil }

// EndedBy is the first removal after the newest report, or nil.
func (n *Node) EndedBy() *Removal {
	for _, removal := range n.Removals {
		if removal.Compare(n.Reported) > 0 {
			return &removal
		}
	}
	return nil
}

// Exists says whether the node is there now.
func (n *Node) Exists() bool { return !n.Reported.Time.IsZero() && n.EndedBy() == nil }

// Update applies a report of the whole node. Absences are the inventories, in time order, that
// lack the node and have already been applied. It returns nil if nothing changed.
func (n *Node) Update(stamp report.Stamp, description Description, absences []Removal) *Change {
	n.LastReceived = times.Latest(n.LastReceived, stamp.Received)
	if stamp.Compare(n.Reported) < 0 {
		return nil
	}
	existed, endedBy, digest := n.Exists(), n.EndedBy(), n.Description.Digest
	n.Reported, n.Description = stamp, description
	for _, absence := range absences {
		if change := n.Miss(absence); change != nil {
			return change
		}
	}
	switch {
	case n.Exists() && !existed:
		return n.change(Added, stamp.Time, nil)
	case description.Digest != digest, !sameTime(endedBy, n.EndedBy()):
		return n.change(Changed, stamp.Time, nil)
	}
	return nil
}

// Delete applies a removal. Each is published once, even if the node has since returned: the tasks
// from before it did lose their node.
func (n *Node) Delete(removal Removal) *Change {
	n.LastReceived = times.Latest(n.LastReceived, removal.Received)
	// The resend of a restamped delete has a new time, but is the same delete.
	if slices.ContainsFunc(n.Removals, func(known Removal) bool {
		return (known.Restamped || removal.Restamped) && known.MessageUUID != "" && known.MessageUUID == removal.MessageUUID
	}) {
		return nil
	}
	i, known := slices.BinarySearchFunc(n.Removals, removal.Time, func(r Removal, t time.Time) int { return r.Time.Compare(t) })
	if !known {
		n.Removals = slices.Insert(n.Removals, i, removal)
		return n.change(Removed, removal.Time, &removal)
	}
	// A repeat matters only if its later receipt now beats a report of the very same time.
	existed := n.Exists()
	n.Removals[i].Received = times.Latest(n.Removals[i].Received, removal.Received)
	if existed && !n.Exists() {
		return n.change(Removed, removal.Time, n.EndedBy())
	}
	return nil
}

// Miss applies an inventory that lacks the node. It removes a node whose newest report is older,
// unless that was already gone by then.
func (n *Node) Miss(absence Removal) *Change {
	if n.Reported.Time.IsZero() || !n.Reported.Time.Before(absence.Time) {
		return nil
	}
	if ended := n.EndedBy(); ended != nil && !ended.Time.After(absence.Time) {
		return nil
	}
	change := n.Delete(absence)
	if change != nil {
		// A report at the very time of an inventory outranks it, whenever it comes.
		i := slices.IndexFunc(n.Removals, func(r Removal) bool { return r.Time.Equal(absence.Time) })
		n.Removals[i].Received = time.Time{}
	}
	return change
}

// Snapshot restates the node.
func (n *Node) Snapshot() *Change { return n.restate(Snapshot, n.Reported.Time, nil) }

// RestateRemovals announces each of the node's removals again.
func (n *Node) RestateRemovals() (changes []*Change) {
	for _, removal := range n.Removals {
		changes = append(changes, n.restate(Removed, removal.Time, &removal))
	}
	return changes
}

func (n *Node) restate(kind string, at time.Time, removal *Removal) *Change {
	change := n.change(kind, at, removal)
	change.Restated = true
	return change
}

func (n *Node) change(kind string, at time.Time, removal *Removal) *Change {
	return &Change{Kind: kind, Time: at, Removal: removal, Reported: n.Reported, Description: n.Description, EndedBy: n.EndedBy(), Cordon: n.Cordon}
}

func sameTime(a, b *Removal) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Time.Equal(b.Time)
}
