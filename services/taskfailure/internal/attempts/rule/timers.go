package rule

import "time"

// Timers end the attempts on a node that stays away or stays unready.
//
// An outage of Muster's must never end a task, so they count only the time in which the node's
// recovery would have been noticed. node-state measures that time. It runs while the backend is
// online, a gateway is accepting reports and node-state is keeping up, and starts again from zero
// after any break.
type Timers struct {
	// ReturnWithin is the time that a removed node has to return, once a task is reported on it.
	ReturnWithin time.Duration
	// DeadAfter is the time for which a node may be unready.
	DeadAfter time.Duration
}

// A Decision is what a timer does about an attempt.
type Decision string

// The decisions.
const (
	// Wait leaves the timer running.
	Wait Decision = "wait"
	// Cancel stops the timer, and the attempt goes on.
	Cancel Decision = "cancel"
	// Expire stops the timer, and the attempt is lost.
	Expire Decision = "expire"
)

// An Absence is what node-state knows of a node that was removed and has not returned.
type Absence struct {
	RemovedAt time.Time
	// Counted is the length of the present unbroken span in which Muster has listened for the node.
	// It is zero during an outage, and while the backend is offline.
	Counted time.Duration
	// Uncounted is the time from the end of that span until now. The span ends at the gateways' last
	// heartbeat, since they may have stopped after it.
	Uncounted time.Duration
}

// OnRemovedNode decides about an attempt that was first reported on a node which had already been
// removed. waited is how long that has been known. absence is nil if the node has returned.
//
// Say that the node went at 11:00:00, the task is reported on it at 12:00:00, and the gateways' last
// heartbeat is at 12:00:50. At 12:01:00 the attempt has waited for a minute, but the node may have tried
// to report in the last 10 s. So only the part of the wait that lies within the listening span counts.
func (t Timers) OnRemovedNode(waited time.Duration, absence *Absence) Decision {
	switch {
	case waited < t.ReturnWithin:
		return Wait
	case absence == nil:
		return Cancel
	case min(absence.Counted, waited-absence.Uncounted) < t.ReturnWithin:
		return Wait
	}
	return Expire
}

// OnDeadNode decides about an unfinished attempt on a node that has been unready for DeadAfter of
// listening time. placedFor is how long the attempt has been known to be on the node.
//
// A task that has only just appeared there may be the first sign of the node's recovery, so the node
// gets a little longer to report that.
func (t Timers) OnDeadNode(placedFor time.Duration) Decision {
	if placedFor < min(t.ReturnWithin, t.DeadAfter) {
		return Wait
	}
	return Expire
}
