package engine

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/scheduler/internal/placement"
)

// A shape is all that decides where a job can run. Jobs of one shape share it.
type shape struct {
	placement.Kind[*node]
	constraint
	amounts resources.Amounts
	// extras are the resources that placement does not weigh.
	extras   []string
	runs     string
	replicas int
	service  bool
	jobs     int
}

// A constraint is the part that looks only at what a node is.
type constraint struct {
	backend, hostname, pool, gpu string
	selector                     labels.Selector
	tolerations                  []*musterv1.Toleration
}

// shapeOf takes a spec that has been checked.
func (e *Engine) shapeOf(spec *musterv1.JobSpec) *shape {
	s := &shape{
		constraint: constraint{backend: spec.GetBackend(), hostname: spec.GetHostname(), pool: spec.GetPool(), tolerations: spec.GetTolerations()},
		amounts:    resources.AmountsOf(spec.GetResources()), runs: jobs.Runs(spec.GetRun()), replicas: int(max(1, spec.GetReplicas())), service: spec.GetService(),
	}
	var sized []byte
	for _, resource := range s.amounts.Names() {
		amount := s.amounts[resource]
		switch {
		case amount == 0 || resource == resources.Pods:
			delete(s.amounts, resource)
			continue
		case resource == resources.CPU:
			s.CPU = amount
		case resource == resources.Memory:
			s.Memory = amount
		case slices.Contains(resources.GPUs, resource):
			s.gpu, s.GPUs, s.Share = resource, int32(max(1, amount/placement.Whole)), int32(min(amount, placement.Whole))
		default:
			s.extras = append(s.extras, resource)
		}
		sized = fmt.Append(sized, resource, "=", amount, ",")
	}
	where := s.backend + "/" + s.hostname + "/" + s.pool + "/" + s.gpu + "/" + spec.GetSelector()
	for _, t := range s.tolerations {
		where += "\x00" + t.GetKey() + " " + t.GetOperator() + " " + t.GetValue() + " " + t.GetEffect()
	}
	key := fmt.Sprint(string(sized), s.runs, s.replicas, s.service, where)
	if known := e.shapes[key]; known != nil {
		return known
	}
	s.selector, _ = pool.ParseSelector(spec.GetSelector())
	if e.wheres[where] == nil {
		e.wheres[where] = &placement.Where[*node]{Admits: func(n *node) bool { return s.bars(n) == "" }}
	}
	s.Where, e.shapes[key] = e.wheres[where], s
	return s
}

// forgetShapes keeps some that no job has, since placement learns from how often each comes.
func (e *Engine) forgetShapes() {
	const spare = 10_000
	if len(e.shapes) < spare+2*len(e.jobs) {
		return
	}
	inUse := map[*placement.Where[*node]]bool{}
	for key, s := range e.shapes {
		if s.jobs == 0 {
			delete(e.shapes, key)
		} else {
			inUse[s.Where] = true
		}
	}
	for key, where := range e.wheres {
		if !inUse[where] {
			delete(e.wheres, key)
		}
	}
}

func (s *shape) takes(resource string) int64 {
	if resource == resources.Pods {
		return 1
	}
	return s.amounts[resource]
}

const tainted, withoutGPU = "tainted", "without "

// bars says why a node is not among those that may be used, or is empty.
func (c *constraint) bars(n *node) string {
	switch {
	case cmp.Or(c.backend, n.Backend) != n.Backend:
		return "in another backend"
	case cmp.Or(c.hostname, n.Hostname) != n.Hostname:
		return "not the named node"
	case c.pool != "" && !slices.ContainsFunc(n.platforms, func(p *platform) bool { return p.pool == c.pool }):
		return "not in the pool"
	case !c.selector.Matches(labels.Set(n.State.GetLabels())):
		return "not selected"
	case c.gpu != "" && c.gpu != n.gpu:
		return withoutGPU + c.gpu
	}
	if _, tolerated := c.platformOn(n); !tolerated {
		return tainted
	}
	return ""
}

// platformOn returns the tolerations that the job's pool adds on a node, and whether all of them do.
func (c *constraint) platformOn(n *node) (added []*musterv1.Toleration, tolerated bool) {
	if c.pool == "" {
		return nil, pool.Untolerated(n.State.GetTaints(), c.tolerations) == nil
	}
	for _, p := range n.platforms {
		if p.pool == c.pool && pool.Untolerated(n.State.GetTaints(), c.tolerations, p.tolerations) == nil {
			return p.tolerations, true
		}
	}
	return nil, false
}

func (c *constraint) wouldRatherAvoid(n *node) bool {
	if !n.soft {
		return false
	}
	added, _ := c.platformOn(n)
	return slices.ContainsFunc(n.State.GetTaints(), func(t *operatorpb.Taint) bool {
		return isSoft(t) && !pool.Tolerates(c.tolerations, t) && !pool.Tolerates(added, t)
	})
}
