package converge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/pool"
)

const (
	// These are states of a copy, beside those of its job.
	pending      = "pending"
	restarting   = "restarting"
	disconnected = "disconnected"

	// toleratedFailures allows for a first start that finds its port not yet free.
	toleratedFailures = 1
	defaultReadyAfter = 5 * time.Second
	defaultDeadline   = 10 * time.Minute
)

// A componentStep is one component during a step.
type componentStep struct {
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

func (a *App) components(v View) map[string]*componentStep {
	components := map[string]*componentStep{}
	for _, c := range a.Spec.GetComponents() {
		p := &componentStep{Component: c, app: a, view: v, digest: a.digest(c), places: map[string]*musterv1.Place{}}
		p.facts, _ = pool.ParseSelector(c.GetPlacement().GetFacts()) // It has been checked.
		for _, place := range v.Places[c.GetName()] {
			p.places[place.GetNode()] = place
		}
		components[c.GetName()] = p
	}
	for _, c := range a.Copies {
		if p := components[c.Component]; p != nil {
			p.copies = append(p.copies, c)
		}
	}
	return components
}

// Step adds and retires copies, and returns the application's state after that.
func (a *App) Step(v View) *musterv1.ApplicationState {
	components := a.components(v)
	for _, c := range a.Copies {
		if p := components[c.Component]; p == nil || a.Deleting {
			c.retire()
		} else {
			p.evaluate(c)
		}
	}
	if !a.Deleting {
		for _, p := range components {
			p.place()
			p.roll()
		}
	}
	a.advancePlan(components, v.Now)
	return a.state(components)
}

func (p *componentStep) add(node string) *Copy {
	c := p.app.add(p.GetName(), p.digest, node, p.view.Now)
	p.copies = append(p.copies, c)
	return c
}

// activeCopies lists the copies that are wanted, and that no plan is about to retire.
func (p *componentStep) activeCopies() []*Copy {
	return slices.DeleteFunc(slices.Clone(p.copies), func(c *Copy) bool { return !c.Wanted || c.Leaving })
}

func (p *componentStep) hasStanding(node string, standings ...jobs.Standing) bool {
	return slices.Contains(standings, jobs.StandingOf(p.places[node]))
}

func (p *componentStep) obstacle(node string) jobs.Obstacle { return jobs.ObstacleOf(p.places[node]) }

// nodeBlocked says that a copy could not be started on its node now, through no fault of its spec. A
// cordon does not block it, since a copy's job is a service, and the scheduler starts those on cordoned nodes.
func (p *componentStep) nodeBlocked(c *Copy) bool {
	return !p.hasStanding(c.Node, jobs.Open, jobs.Drained) && p.obstacle(c.Node) != jobs.NodeCordoned
}

// matchesFacts applies the placement's selector of facts. A node's own facts override its backend's.
func (p *componentStep) matchesFacts(node string) bool {
	if p.facts.Empty() {
		return true
	}
	facts := map[string]string{}
	maps.Copy(facts, p.view.Descriptions[fleet.BackendOf(node)])
	maps.Copy(facts, p.view.Descriptions[node])
	return p.facts.Matches(labels.Set(facts))
}

// evaluate works out what users are shown of a copy, and whether it has become ready.
func (p *componentStep) evaluate(c *Copy) {
	if !c.Proven && (p.view.AfterGap || (c.Replaces && p.nodeBlocked(c))) {
		// The copy has had no chance to start, so its deadline starts again.
		c.Since = p.view.Now
	}
	readyAfter := cmp.Or(p.GetRollout().GetReadyAfter().AsDuration(), defaultReadyAfter)
	switch {
	case p.hasStanding(c.Node, jobs.Disconnected, jobs.Silent):
		c.Actual = disconnected
		c.Reason = string(p.obstacle(c.Node))
	case !c.Wanted:
		c.retire()
	case c.Job == Refused:
		c.Actual = Refused
	case c.Job == jobs.Running && p.view.Now.Sub(c.RunningSince) >= readyAfter:
		c.Actual = appspec.Ready
		c.Reason = ""
		c.Proven = true
	case c.Job == jobs.Running, c.Job == jobs.Starting:
		c.Actual = c.Job
	case c.Failures > 0 || c.Job == jobs.Stopping:
		c.Actual = restarting
	default:
		c.Actual = pending
		c.Reason = string(p.obstacle(c.Node))
	}
}

// failure says why a new copy is given up on, or is empty.
func (p *componentStep) failure(c *Copy) string {
	deadline := cmp.Or(p.GetRollout().GetDeadline().AsDuration(), defaultDeadline)
	switch {
	case c.Proven:
	case c.Job == Refused || c.Failures > toleratedFailures:
		return fmt.Sprintf("%s fails on %s: %s", c.Component, c.Node, c.Reason)
	case p.view.Now.Sub(c.Since) > deadline:
		return fmt.Sprintf("%s was not ready on %s within %v: %s", c.Component, c.Node, deadline, cmp.Or(c.Reason, c.Actual))
	}
	return ""
}

// state gives the application the most pressing state that there is a reason for, with the first such reason.
func (a *App) state(components map[string]*componentStep) *musterv1.ApplicationState {
	s := &musterv1.ApplicationState{Version: a.Version, State: appspec.Ready}
	reasons := map[string]string{}
	note := func(state, reason string) { reasons[state] = cmp.Or(reasons[state], reason) }
	if a.Deleting {
		note(appspec.Deleting, fmt.Sprint("copies that have yet to stop: ", len(a.Copies)))
	}
	if a.Plan.running() {
		note(appspec.Changing, "plan "+a.Plan.GetPlan().GetName()+" is running")
	}
	for _, spec := range a.Spec.GetComponents() {
		p := components[spec.GetName()]
		counts := &musterv1.ComponentState{Name: p.GetName(), Desired: p.GetPlacement().GetCount()}
		if !isCounted(p.GetPlacement()) {
			counts.Desired = int32(len(p.activeCopies()))
		}
		note(appspec.Stalled, p.stalled)
		if p.rolling {
			note(appspec.Changing, p.GetName()+" is rolling out")
		}
		for _, c := range p.activeCopies() {
			if c.Template == p.digest {
				counts.UpToDate++
			}
			switch {
			case c.Actual == appspec.Ready:
				counts.Ready++
			case !c.Proven && !p.nodeBlocked(c) && p.failure(c) == "":
				note(appspec.Changing, p.GetName()+" is starting")
			default:
				reason := cmp.Or(c.Reason, "it has just started")
				note(appspec.Degraded, fmt.Sprintf("%s is %s on %s: %s", c.Component, c.Actual, c.Node, reason))
			}
		}
		if counts.GetReady() < counts.GetDesired() {
			note(appspec.Degraded, "too few matching nodes have room for "+p.GetName())
		}
		s.Components = append(s.Components, counts)
	}
	if slices.ContainsFunc(a.Copies, func(c *Copy) bool { return c.Actual == jobs.Stopping }) {
		note(appspec.Changing, "copies are stopping")
	}
	for _, state := range []string{appspec.Deleting, appspec.Stalled, appspec.Changing, appspec.Degraded} {
		if reasons[state] != "" {
			s.State = state
			s.Reason = reasons[state]
			break
		}
	}
	return s
}
