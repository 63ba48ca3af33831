package rule

import (
	"slices"
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
)

const (
	// Slack is how far apart a failure and the episode behind it may be reported.
	Slack = time.Minute
	// longestGiveUp is how long after its node's fault began a task's failure still belongs in that moment's incident.
	longestGiveUp = time.Hour
)

// Blame says whose doing a failure was, and what follows. It is zero for an attempt that has not failed.
type Blame struct {
	Class string `json:"class"`
	// Event and EventAt are how and when the node's episode behind it began, if there is one.
	Event   string    `json:"event,omitempty"`
	EventAt time.Time `json:"event_at,omitzero"`
	// GroupedAt is zero for a failure that belongs in no incident.
	GroupedAt time.Time `json:"grouped_at,omitzero"`
	// Counts is how it counts against its node. An outage is counted once, and not again for each task.
	Counts failure.When `json:"counts,omitempty"`
}

// Failed says whether the attempt needs its node's episodes to be judged.
func (a *Attempt) Failed() bool { return a.Outcome.ending().class != "" }

// Judge sets the blame. For departures and for each pressure, it needs the node's last episode that
// began by the attempt's finish, and the first that began within Slack after it.
func (a *Attempt) Judge(episodes []timeline.Episode) {
	end, at := a.Outcome.ending(), a.Outcome.FinishedAt
	if a.Blame = (Blame{}); end.class == "" {
		return
	}
	// An episode that the failure fell in comes before one that was only near.
	episodes = slices.Clone(episodes)
	slices.SortStableFunc(episodes, func(x, y timeline.Episode) int {
		return rank(y, at) - rank(x, at)
	})
	var outage bool
	for _, e := range episodes {
		if explained, ok := a.explain(end, e); ok {
			end, a.Blame.Event, a.Blame.EventAt, outage = explained, e.Event, e.BeganAt, e.Kind != timeline.Pressure
			break
		}
	}
	if a.Blame.Event == "" && a.Outcome.Cause == NodeRemoved {
		a.Blame.Event, a.Blame.EventAt = timeline.NodeRemoved, at
	}

	class := failure.ClassOf(end.class)
	holds := func(w failure.When) bool {
		return w == failure.Always || (w == failure.IfNodeAtFault && end.nodeAtFault)
	}
	if a.Blame.Class = class.Name; holds(class.Incident) {
		a.Blame.GroupedAt = at
		if outage && at.Sub(a.Blame.EventAt) < longestGiveUp {
			a.Blame.GroupedAt = times.Earliest(at, a.Blame.EventAt)
		}
	}
	switch {
	case outage || end.ownLimit:
	case holds(class.CountsAgainstNode):
		a.Blame.Counts = failure.Always
	case class.CountsAgainstNode == failure.IfWidespread:
		a.Blame.Counts = failure.IfWidespread
	}
}

func rank(e timeline.Episode, at time.Time) (rank int) {
	if within(at, e.BeganAt, e.EndedAt, 0) {
		rank += 2
	}
	if e.Kind != timeline.Pressure {
		rank++
	}
	return rank
}

// within takes a zero start for a span that has not begun, and a zero end for one that goes on.
func within(at, from, until time.Time, slack time.Duration) bool {
	return !from.IsZero() && !at.Before(from.Add(-slack)) && (until.IsZero() || !at.After(until.Add(slack)))
}

// explain gives the ending in the light of one episode, if that has anything to do with it. What the
// cluster did to a task may be reported a little before or after the episode. What a task or its
// owner did is put down to the node only if that was in trouble at the very time.
func (a *Attempt) explain(end ending, e timeline.Episode) (ending, bool) {
	at := a.Outcome.FinishedAt
	byCluster := end.class == failure.NodeLost || end.class == failure.Evicted || end.class == failure.Backend
	down, aboutDown := within(at, e.DownAt, e.ReadyAt, 0), within(at, e.DownAt, e.ReadyAt, Slack)
	during, about := within(at, e.BeganAt, e.EndedAt, 0), within(at, e.BeganAt, e.EndedAt, Slack)
	switch {
	case end.ownLimit:
		return end, false
	case e.Kind == timeline.Spot:
		return ending{class: failure.Preempted}, (byCluster && about) || (end.class == failure.Stopped && during) || (end.class == failure.Task && down)
	case e.Kind == timeline.Planned:
		return ending{class: failure.Evicted}, (byCluster && aboutDown) || (end.class == failure.Task && down)
	case e.Kind == timeline.Pressure && end.class == failure.OutOfMemory:
		return ending{class: end.class, nodeAtFault: true}, during && e.Condition == "MemoryPressure"
	case e.Kind == timeline.Pressure:
		return end, end.nodeAtFault && about
	case end.class == failure.Stopped:
		return ending{class: failure.NodeLost}, down && !a.deletedBefore(e.DownAt)
	case end.class == failure.Backend && a.ranBefore(e.DownAt):
		// After a reboot, a kubelet refuses the pods that it had until their devices are back.
		return ending{class: failure.NodeLost}, aboutDown
	case end.class == failure.Task && !down:
		lostSome := e.Event == timeline.NodeLostGPUs && e.Grace == 0 && within(at, e.BeganAt, e.BeganAt, Slack)
		return ending{class: failure.GPUFault}, lostSome && a.requestsGPUs()
	case end.class == failure.Evicted && !end.nodeAtFault:
		return ending{class: end.class, nodeAtFault: true}, down || (aboutDown && a.Outcome.Reason == report.EvictedByTaint)
	}
	return ending{class: end.class, nodeAtFault: true}, (byCluster && aboutDown) || end.class == failure.Task
}

func (a *Attempt) ranBefore(t time.Time) bool { return !a.Started().IsZero() && a.Started().Before(t) }

func (a *Attempt) deletedBefore(t time.Time) bool {
	return !a.DeletedAt.IsZero() && a.DeletedAt.Before(t.Add(-Slack))
}

func (a *Attempt) requestsGPUs() bool {
	gpus, _ := resources.GPUsIn(a.Task().GetRequests())
	return gpus > 0
}

// BlameOf makes a node's episode a failure in its own right. It is zero unless that is a fault.
func BlameOf(e timeline.Episode) Blame {
	if e.Kind != timeline.Fault || e.Withdrawn {
		return Blame{}
	}
	blame := Blame{Class: failure.NodeLost, Event: e.Event, EventAt: e.BeganAt, GroupedAt: e.BeganAt}
	if e.DownAt.IsZero() {
		blame.Class = failure.GPUFault
	}
	blame.Counts = failure.ClassOf(blame.Class).CountsAgainstNode
	return blame
}
