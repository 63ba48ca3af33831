package rule

import "time"

// Kinds of change that people make. On the output topic, each is Changed.
const (
	Cordoned   = "cordoned"
	Draining   = "draining"
	Uncordoned = "uncordoned"
)

// A Cordon keeps new work off a node. It is stored as JSON under these names, which the views read.
type Cordon struct {
	Time   time.Time `json:"time"`
	By     string    `json:"by"`
	Reason string    `json:"reason"`
	Drain  bool      `json:"drain"`
}

// A Decision sets a node's cordon, or lifts it. Nothing else does either.
type Decision struct {
	Cordon
	Lift, KeepExisting bool
}

// Decide applies a decision. It returns nil if nothing changed, as for a repeat. A drain includes a
// cordon, so only lifting it ends it.
func (n *Node) Decide(d Decision) *Change {
	old, kind := n.Cordon, Cordoned
	switch {
	case old == nil && d.Lift:
		return nil
	case d.Lift:
		n.Cordon, kind = nil, Uncordoned
	case old != nil && (d.KeepExisting || (old.Drain && !d.Drain) || (old.By == d.By && old.Reason == d.Reason && old.Drain == d.Drain)):
		return nil
	case d.Drain:
		n.Cordon, kind = &d.Cordon, Draining
	default:
		n.Cordon = &d.Cordon
	}
	change := n.change(kind, d.Time, nil)
	change.Decision = &d
	return change
}
