package converge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/pool"
)

// An application's states. Ready is a copy's too.
const (
	Deleting = "deleting"
	Stalled  = "stalled"
	Changing = "changing"
	Degraded = "degraded"
	Ready    = "ready"
)

const (
	pending, restarting = "pending", "restarting"
	// toleratedFailures forgives a first start that finds its port not yet free.
	toleratedFailures = 1
)

// A part is one component during a step.
type part struct {
	*musterv1.Component
	app    *App
	view   View
	digest string
	facts  labels.Selector
	places map[string]*musterv1.Place
	copies []*Copy
	// stalled says why its rollout has stopped, and rolling that there is more of it to come.
	stalled string
	rolling bool
}

func (a *App) parts(v View) map[string]*part {
	parts := map[string]*part{}
	for _, c := range a.Spec.GetComponents() {
		p := &part{Component: c, app: a, view: v, digest: a.digest(c), places: map[string]*musterv1.Place{}}
		p.facts, _ = pool.ParseSelector(c.GetPlacement().GetFacts()) // It has been checked.
		for _, place := range v.Places[c.GetName()] {
			p.places[place.GetNode()] = place
		}
		parts[c.GetName()] = p
	}
	for _, c := range a.Copies {
		if p := parts[c.Component]; p != nil {
			p.copies = append(p.copies, c)
		}
	}
	return parts
}

// Step adds and retires copies, and says how the application then stands.
func (a *App) Step(v View) *musterv1.ApplicationState {
	parts := a.parts(v)
	for _, c := range a.Copies {
		if p := parts[c.Component]; p == nil || a.Deleting {
			c.retire()
		} else {
			p.judge(c)
		}
	}
	if !a.Deleting {
		for _, p := range parts {
			p.place()
			p.roll()
		}
	}
	a.advancePlan(parts, v.Now)
	return a.state(parts)
}

func (p *part) add(node string) *Copy {
	c := p.app.add(p.GetName(), p.digest, node, p.view.Now)
	p.copies = append(p.copies, c)
	return c
}

// settled lists the copies that are wanted, and that no plan is about to retire.
func (p *part) settled() []*Copy {
	return slices.DeleteFunc(slices.Clone(p.copies), func(c *Copy) bool { return !c.Wanted || c.Leaving })
}

func (p *part) stands(node string, standings ...string) bool {
	return slices.Contains(standings, cmp.Or(p.places[node].GetStanding(), jobs.Unknown))
}

// away says that a copy could not be started on its node now, through no fault of its spec.
func (p *part) away(c *Copy) bool {
	return !p.stands(c.Node, jobs.Open, jobs.Drained) && p.places[c.Node].GetObstacle() != "cordoned"
}

func (p *part) described(node string) bool {
	if p.facts.Empty() {
		return true
	}
	facts := map[string]string{}
	maps.Copy(facts, p.view.Descriptions[fleet.BackendOf(node)])
	maps.Copy(facts, p.view.Descriptions[node])
	return p.facts.Matches(labels.Set(facts))
}

func (p *part) judge(c *Copy) {
	if !c.Proven && (p.view.AfterGap || (c.Replaces && p.away(c))) {
		c.Since = p.view.Now
	}
	obstacle := p.places[c.Node].GetObstacle()
	switch {
	case p.stands(c.Node, jobs.Disconnected, jobs.Silent):
		c.Actual, c.Reason = jobs.Disconnected, obstacle
	case !c.Wanted:
		c.retire()
	case c.Job == Refused:
		c.Actual = Refused
	case c.Job == jobs.Running && p.view.Now.Sub(c.RunningSince) >= cmp.Or(p.GetRollout().GetReadyAfter().AsDuration(), 5*time.Second):
		c.Actual, c.Reason, c.Proven = Ready, "", true
	case c.Job == jobs.Running, c.Job == jobs.Starting:
		c.Actual = c.Job
	case c.Failures > 0 || c.Job == jobs.Stopping:
		c.Actual = restarting
	default:
		c.Actual, c.Reason = pending, obstacle
	}
}

// failure says why a new copy is given up on, or is empty.
func (p *part) failure(c *Copy) string {
	switch deadline := cmp.Or(p.GetRollout().GetDeadline().AsDuration(), 10*time.Minute); {
	case c.Proven:
	case c.Job == Refused || c.Failures > toleratedFailures:
		return fmt.Sprintf("%s fails on %s: %s", c.Component, c.Node, c.Reason)
	case p.view.Now.Sub(c.Since) > deadline:
		return fmt.Sprintf("%s was not ready on %s within %v: %s", c.Component, c.Node, deadline, cmp.Or(c.Reason, c.Actual))
	}
	return ""
}

func (a *App) state(parts map[string]*part) *musterv1.ApplicationState {
	s, reasons := &musterv1.ApplicationState{Version: a.Version}, map[string]string{}
	note := func(state, reason string) { reasons[state] = cmp.Or(reasons[state], reason) }
	if a.Deleting {
		note(Deleting, fmt.Sprint("copies that have yet to stop: ", len(a.Copies)))
	}
	if a.Plan.running() {
		note(Changing, "plan "+a.Plan.GetPlan().GetName()+" is running")
	}
	for _, component := range a.Spec.GetComponents() {
		p := parts[component.GetName()]
		counts := &musterv1.ComponentState{Name: p.GetName(), Desired: p.GetPlacement().GetCount()}
		if !isCounted(p.GetPlacement()) {
			counts.Desired = int32(len(p.settled()))
		}
		if note(Stalled, p.stalled); p.rolling {
			note(Changing, p.GetName()+" is rolling out")
		}
		for _, c := range p.settled() {
			if c.Template == p.digest {
				counts.UpToDate++
			}
			switch {
			case c.Actual == Ready:
				counts.Ready++
			case !c.Proven && !p.away(c) && p.failure(c) == "":
				note(Changing, p.GetName()+" is starting")
			default:
				note(Degraded, fmt.Sprintf("%s is %s on %s: %s", c.Component, c.Actual, c.Node, cmp.Or(c.Reason, "it has just started")))
			}
		}
		if counts.GetReady() < counts.GetDesired() {
			note(Degraded, "too few matching nodes have room for "+p.GetName())
		}
		s.Components = append(s.Components, counts)
	}
	if slices.ContainsFunc(a.Copies, func(c *Copy) bool { return c.Actual == jobs.Stopping }) {
		note(Changing, "copies are stopping")
	}
	for _, s.State = range []string{Deleting, Stalled, Changing, Degraded, Ready} {
		if s.Reason = reasons[s.GetState()]; s.GetReason() != "" {
			break
		}
	}
	return s
}
