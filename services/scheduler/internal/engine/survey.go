package engine

import (
	"cmp"
	"strings"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
)

// Brief says how a job is. It is nil for one that the engine does not hold.
func (e *Engine) Brief(id string) *musterv1.JobBrief {
	j := e.jobs[id]
	if j == nil {
		return nil
	}
	return &musterv1.JobBrief{Id: id, State: j.state(), Reason: j.status.GetReason(), Failures: j.status.GetFailures(), Attempt: j.attempt().GetNumber()}
}

// Places answers a search whose job has been checked.
func (e *Engine) Places(search *musterv1.Search) *musterv1.Places {
	j, found, named := &job{shape: e.shapeOf(search.GetJob()), priority: search.GetJob().GetPriority()}, &musterv1.Places{}, map[*node]bool{}
	for _, name := range search.GetNodes() {
		backend, hostname, _ := strings.Cut(name, "/")
		n := e.nodes[fleet.NodeKey{Backend: backend, Hostname: hostname}]
		if named[n] = true; n == nil || n.State == nil {
			found.Places = append(found.Places, &musterv1.Place{Node: name, Standing: jobs.Unknown, Obstacle: "there is no such node"})
		} else {
			found.Places = append(found.Places, e.placeOn(n, j))
		}
	}
	if !search.GetAll() {
		return found
	}
	for _, n := range e.nodes {
		if x := n.executor(); !named[n] && n.State.GetExists() && x != nil && x.Runs == j.shape.runs && j.shape.bars(n) == "" {
			found.Places = append(found.Places, e.placeOn(n, j))
		}
	}
	return found
}

func (e *Engine) placeOn(n *node, j *job) *musterv1.Place {
	p, x, barred := &musterv1.Place{Node: n.host.Name, Tasks: int32(len(n.tasks))}, n.executor(), j.shape.bars(n)
	if x != nil {
		p.Runs = x.Runs
	}
	switch {
	case !n.State.GetExists() && n.State.GetRemoval().GetReason() == fleet.RemovedBySilence:
		p.Standing, p.Obstacle = jobs.Silent, "its worker is silent"
	case !n.State.GetExists():
		p.Standing, p.Obstacle = jobs.Lost, "the node is gone"
	case n.State.GetCordon().GetDrain() || (x != nil && x.Drained):
		p.Standing, p.Obstacle = jobs.Drained, "drained"
	case barred == tainted || barred == withoutGPU+j.shape.gpu || (j.shape.pool != "" && e.pools == nil):
		// These come and go with a node's health, or with the scheduler's own start.
		p.Standing, p.Obstacle = jobs.Closed, barred
	case barred != "":
		p.Standing, p.Obstacle = jobs.Unfit, barred
	case x != nil && x.Runs != j.shape.runs:
		p.Standing, p.Obstacle = jobs.Unfit, "executor does not run a "+j.shape.runs
	case x != nil && x.Lost:
		p.Standing, p.Obstacle = jobs.Silent, "its executor is silent"
	case x == nil || x.session == nil:
		p.Standing, p.Obstacle = jobs.Disconnected, n.closed(true)
	case j.unfit(n) != "":
		p.Standing, p.Obstacle = jobs.Closed, j.unfit(n)
	default:
		p.Standing, p.Obstacle = jobs.Open, cmp.Or(n.shortage(j.shape), x.busy())
	}
	return p
}
