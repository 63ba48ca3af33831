package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/resources"
)

// Explain says why a job waits. It is nil for a job that the engine does not hold.
func (e *Engine) Explain(id string) *musterv1.ExplainJobResponse {
	j := e.jobs[id]
	if j == nil {
		return nil
	}
	x := &musterv1.ExplainJobResponse{State: j.state(), Needs: j.shape.amounts.InUnits(), Replicas: int32(j.shape.replicas), Excluded: map[string]int32{}}
	if j.state() != jobs.Queued {
		x.Summary = "It is " + j.state() + "."
		if len(j.tasks) > 0 {
			x.Summary = fmt.Sprintf("It is %s on %s.", j.state(), j.tasks[0].node.NodeKey)
		}
		return x
	}
	if j.claim != nil {
		e.unpin(j)
		defer e.pin(j)
	}
	mostFree, slots := resources.Amounts{}, map[string]int{}
	for _, n := range e.nodes {
		if !n.State.GetExists() {
			continue
		}
		reason := j.unfit(n)
		if reason == "" {
			for resource := range j.shape.amounts {
				mostFree[resource] = max(mostFree[resource], n.mostOf(j.shape, resource))
			}
			reason = cmp.Or(n.shortage(j.shape), n.executor().busy())
		}
		if reason != "" {
			x.Excluded[reason]++
			continue
		}
		x.NodesWithRoom++
		slots[n.Backend] += n.slots(j.shape, nil)
	}
	x.MostFree, x.JobsAhead = mostFree.InUnits(), j.jobsAhead()
	x.Summary = e.summary(j, x, slices.Max(append(slices.Collect(maps.Values(slots)), 0)))
	return x
}

// mostOf is how much of a resource one task could have on the node.
func (n *node) mostOf(s *shape, resource string) int64 {
	if resource != s.gpu {
		return max(0, n.free(resource, nil))
	}
	var whole, share int64
	for _, free := range n.host.Room.GPUs {
		if share = max(share, int64(free)); free >= s.Share {
			whole += int64(s.Share)
		}
	}
	if s.GPUs > 1 || s.amounts[resource] == 1000 {
		return whole
	}
	return share
}

func (n *node) shortage(s *shape) string {
	if n.fits(s, nil) {
		return ""
	}
	claims := n.claims
	n.claims = nil
	defer func() { n.claims = claims }()
	if n.fits(s, func(*task) bool { return false }) {
		return "reserved for another job"
	}
	for _, resource := range s.amounts.Names() {
		if n.mostOf(s, resource) < s.amounts[resource] {
			return "insufficient " + resource
		}
	}
	return "insufficient " + resources.Pods
}

func (j *job) jobsAhead() (count int32) {
	for _, l := range j.queue.lines {
		if l.priority > j.priority {
			count += int32(l.Len())
		} else if l.priority == j.priority {
			for _, other := range l.jobs {
				if other.Sequence < j.Sequence {
					count++
				}
			}
		}
	}
	return count
}

func (e *Engine) summary(j *job, x *musterv1.ExplainJobResponse, slots int) string {
	q := j.queue
	switch limited := q.exceeds(q.limit, j.shape, nil); {
	case j.heap == &e.delayed:
		return fmt.Sprintf("It will be retried in %v. Its last attempt ended: %s", j.status.GetNotBefore().AsTime().Sub(e.Now).Round(time.Second), j.status.GetReason())
	case limited != "":
		return fmt.Sprintf("It would take queue %s over its limit of %s %s, of which %g are in use.", q.GetName(), q.GetLimit()[limited], limited, q.used.InUnits()[limited])
	case j.claim != nil && j.claim.preempting:
		return fmt.Sprintf("It is waiting for the tasks that it has preempted on %s to stop.", j.claim.nodes[0].NodeKey)
	case j.claim != nil:
		return fmt.Sprintf("Room is reserved for it on %s, and it is waiting for the tasks there to end.", j.claim.nodes[0].NodeKey)
	case j.shape.pool != "" && e.pools[j.shape.pool] == nil:
		return fmt.Sprintf("There is no pool named %s.", j.shape.pool)
	case slots >= j.shape.replicas:
		return "There is room for it, and its turn has yet to come."
	case slots > 0:
		return fmt.Sprintf("No one backend has room for all %d replicas. The most is %d.", j.shape.replicas, slots)
	case len(x.GetExcluded()) == 0:
		return "There are no nodes."
	}
	var reasons []string
	for _, reason := range slices.SortedFunc(maps.Keys(x.GetExcluded()), func(a, b string) int {
		return cmp.Or(cmp.Compare(x.GetExcluded()[b], x.GetExcluded()[a]), cmp.Compare(a, b))
	}) {
		reasons = append(reasons, fmt.Sprint(x.GetExcluded()[reason], " ", reason))
	}
	return "No node can take it: " + strings.Join(reasons, ", ") + "."
}
