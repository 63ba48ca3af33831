package converge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/jobs"
)

// An action's states, beside those that it shares with jobs.
const waiting, done, undone = "waiting", "done", "undone"

// A Plan edits the spec at once. It retires nothing until all that it starts has proven itself, so
// until then it can be undone.
type Plan struct {
	*musterv1.PlanState
	Before *musterv1.Application
}

func (p *Plan) running() bool { return p != nil && p.GetState() == jobs.Running }

func (p *Plan) committed() bool {
	return slices.ContainsFunc(p.GetActions(), func(a *musterv1.ActionState) bool { return a.GetState() == jobs.Stopping || a.GetState() == done })
}

// Rewrite gives the spec that a plan leads to.
func (a *App) Rewrite(plan *musterv1.Plan) (*musterv1.Application, error) {
	spec := proto.CloneOf(a.Spec)
	for i, action := range plan.GetActions() {
		at := slices.IndexFunc(spec.GetComponents(), func(c *musterv1.Component) bool { return c.GetName() == action.GetComponent() })
		err := fmt.Errorf("%s has no component %s", spec.GetName(), action.GetComponent())
		if at >= 0 {
			err = a.rewrite(spec.GetComponents()[at], action)
		}
		if err != nil {
			return nil, fmt.Errorf("actions[%d]: %w", i, err)
		}
	}
	for _, c := range spec.GetComponents() {
		if p := c.GetPlacement(); len(p.GetNodes()) == 0 && !p.GetEveryNode() && !isCounted(p) {
			return nil, fmt.Errorf("it would leave %s with no node; apply the application without it instead", c.GetName())
		}
	}
	return spec, appspec.Check(spec)
}

func (a *App) rewrite(c *musterv1.Component, action *musterv1.Action) error {
	from, to, p := action.GetFrom(), action.GetTo(), c.GetPlacement()
	without := func(nodes []string, node string) []string {
		return slices.DeleteFunc(nodes, func(other string) bool { return other == node })
	}
	switch {
	case action.GetDo() == appspec.ChangeSpec:
		if c.Run = cmp.Or(action.GetRun(), c.GetRun()); len(action.GetResources()) > 0 {
			c.Resources = action.GetResources()
		}
	case from != "" && a.wanted(c.GetName(), from) == nil:
		return fmt.Errorf("%s is not on %s", c.GetName(), from)
	case to != "" && a.wanted(c.GetName(), to) != nil:
		return fmt.Errorf("%s is already on %s", c.GetName(), to)
	case isCounted(p):
		*p.Count += map[string]int32{appspec.Deploy: 1, appspec.Remove: -1}[action.GetDo()]
	case p.GetEveryNode() && to != "" && !slices.Contains(p.GetExcept(), to):
		return errors.New("a component for every node can only be put back on a node that it was removed from")
	case p.GetEveryNode():
		p.Except = without(append(without(p.GetExcept(), to), from), "")
	default:
		p.Nodes = without(append(without(p.GetNodes(), from), to), "")
	}
	return nil
}

// Accept starts a plan, unless one of its nodes cannot take its copy. The view is of the spec after it.
func (a *App) Accept(plan *musterv1.Plan, after *musterv1.Application, by string, v View) error {
	parts := (&App{Spec: after, Templates: map[string]*musterv1.JobSpec{}}).parts(v)
	for i, action := range plan.GetActions() {
		switch p, to := parts[action.GetComponent()], action.GetTo(); {
		case to == "":
		case !p.stands(to, jobs.Open) || p.places[to].GetObstacle() != "":
			return fmt.Errorf("actions[%d]: %s cannot take %s: %s", i, to, p.GetName(), p.places[to].GetObstacle())
		case !p.described(to):
			return fmt.Errorf("actions[%d]: %s cannot take %s: its description does not match", i, to, p.GetName())
		}
	}
	started := &Plan{&musterv1.PlanState{Plan: plan, By: by, SubmittedAt: timestamppb.New(v.Now), State: jobs.Running}, a.Spec}
	a.Edit(after, by, "plan "+plan.GetName(), v.Now)
	a.Plan, parts = started, a.parts(v)
	for _, action := range plan.GetActions() {
		started.Actions = append(started.Actions, &musterv1.ActionState{State: waiting})
		if action.GetFrom() != "" {
			a.wanted(action.GetComponent(), action.GetFrom()).Leaving = true
		}
		if action.GetTo() != "" {
			parts[action.GetComponent()].add(action.GetTo())
		}
	}
	return nil
}

func (a *App) advancePlan(parts map[string]*part, now time.Time) {
	plan := a.Plan
	if !plan.running() || (!plan.committed() && !a.startActions(parts, now)) {
		return
	}
	stopping := map[[2]string]bool{}
	for _, c := range a.Copies {
		if c.Leaving {
			c.retire()
		}
		if c.Actual == jobs.Stopping {
			stopping[[2]string{c.Component, c.Node}] = true
		}
	}
	plan.State = jobs.Succeeded
	for i, action := range plan.GetPlan().GetActions() {
		if plan.Actions[i].State = done; stopping[[2]string{action.GetComponent(), action.GetFrom()}] {
			plan.Actions[i].State, plan.State = jobs.Stopping, jobs.Running
		}
	}
}

// startActions says whether all that the plan starts has proven itself. It undoes a plan that has failed.
func (a *App) startActions(parts map[string]*part, now time.Time) (started bool) {
	plan := a.Plan
	started = true
	for i, action := range plan.GetPlan().GetActions() {
		p, state, busy := parts[action.GetComponent()], plan.GetActions()[i], false
		switch c := a.wanted(action.GetComponent(), action.GetTo()); {
		case action.GetDo() == appspec.ChangeSpec:
			state.Reason, busy = p.stalled, p.rolling
		case action.GetTo() == "":
		case c == nil:
			state.Reason = action.GetTo() + " was lost, or no longer matches"
		default:
			state.Reason, busy = p.failure(c), !c.Proven
		}
		if state.State = waiting; state.GetReason() != "" {
			state.State = jobs.Failed
			a.undo(state.GetReason(), now)
			return false
		} else if busy {
			state.State, started = jobs.Starting, false
		}
	}
	return started
}

func (a *App) undo(reason string, now time.Time) {
	plan := a.Plan
	for i, action := range plan.GetPlan().GetActions() {
		if c := a.wanted(action.GetComponent(), action.GetTo()); c != nil {
			c.retire()
		}
		if state := plan.GetActions()[i]; state.GetState() != jobs.Failed {
			state.State = undone
		}
	}
	a.abandonPlan(reason)
	a.Edit(plan.Before, plan.GetBy(), "plan "+plan.GetPlan().GetName()+" failed", now)
}

func (a *App) abandonPlan(reason string) {
	if !a.Plan.running() || a.Plan.committed() {
		return
	}
	a.Plan.State, a.Plan.Reason = jobs.Failed, reason
	for _, state := range a.Plan.GetActions() {
		if state.GetState() != undone {
			state.State, state.Reason = jobs.Failed, reason
		}
	}
	for _, c := range a.Copies {
		c.Leaving = false
	}
}
