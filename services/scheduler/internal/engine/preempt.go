package engine

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/resources"
)

// triesPerNode bounds the search for the fewest victims. It is exact for up to ten jobs on a node.
const triesPerNode = 4096

func isLeaving(t *task) bool { return t.job.attempt().GetCause() != "" }

// A raid is a search for the jobs that must stop for one to start.
type raid struct {
	job *job
	// guaranteed lets it take from other queues what they have beyond their own guarantees.
	guaranteed bool
	// leaving is what is already being stopped in each queue.
	leaving map[*queue]resources.Amounts
	victims map[*job]bool
}

// preempt stops the fewest tasks that make room for a job, and claims the room. A gang stops whole,
// so it counts as all its tasks. For a gang, the fewest are found one replica at a time.
func (e *Engine) preempt(j *job, guaranteed bool) bool {
	r := raid{job: j, guaranteed: guaranteed, leaving: map[*queue]resources.Amounts{}}
	for other := range e.active {
		for _, t := range other.tasks {
			if isLeaving(t) && t.holds() {
				if r.leaving[other.queue] == nil {
					r.leaving[other.queue] = resources.Amounts{}
				}
				r.leaving[other.queue].Add(other.shape.amounts, 1)
			}
		}
	}
	var (
		places  []*node
		victims map[*job]bool
		fewest  = math.MaxInt
	)
	for _, nodes := range e.usable(j) {
		// Nobody is stopped for an executor that would not take the job.
		nodes = slices.DeleteFunc(nodes, func(n *node) bool { return n.executor().session.paused != nil })
		if found, cost := r.plan(nodes, fewest); found != nil {
			places, victims, fewest = found, r.victims, cost
		}
	}
	if places == nil || (fewest == 0 && !slices.ContainsFunc(places, func(n *node) bool { return slices.ContainsFunc(n.tasks, isLeaving) })) {
		return false
	}
	e.setClaim(j, places, true)
	for _, victim := range slices.SortedFunc(maps.Keys(victims), func(a, b *job) int { return cmp.Compare(a.Sequence, b.Sequence) }) {
		e.fail(victim, failure.Preempted, fmt.Sprintf("preempted by %s of queue %s", j.ID, j.queue.GetName()), nil)
	}
	return true
}

// plan finds a node for each replica, at a cost in tasks that is under bound.
func (r *raid) plan(nodes []*node, bound int) (places []*node, cost int) {
	r.victims = map[*job]bool{}
	// Each replica's claim stands only while the next ones are planned.
	var claimed []*node
	defer func() {
		for _, n := range claimed {
			n.claims = n.claims[:len(n.claims)-1]
		}
	}()
	for len(places) < r.job.shape.replicas {
		var (
			best   *node
			chosen []*job
			least  = bound - cost
		)
		for _, n := range nodes {
			if found, price, ok := r.fewestOn(n, least); ok {
				if best, chosen, least = n, found, price; price == 0 {
					break
				}
			}
		}
		if best == nil {
			return nil, 0
		}
		for _, victim := range chosen {
			r.victims[victim] = true
		}
		places, cost, best.claims = append(places, best), cost+least, append(best.claims, r.job)
		claimed = places
	}
	return places, cost
}

// fewestOn finds the cheapest victims on a node that cost less than bound.
func (r *raid) fewestOn(n *node, bound int) (best []*job, cost int, ok bool) {
	var candidates, chosen []*job
	for _, t := range n.tasks {
		if v := t.job; !isLeaving(t) && !r.victims[v] && !slices.Contains(candidates, v) && r.mayTake(v, nil) {
			candidates = append(candidates, v)
		}
	}
	// Between equal costs the first found stays: the lowest priority, and the least work lost.
	slices.SortFunc(candidates, func(a, b *job) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), b.attempt().GetLeasedAt().AsTime().Compare(a.attempt().GetLeasedAt().AsTime()), cmp.Compare(b.Sequence, a.Sequence))
	})
	fitsWithout := func(also []*job) bool {
		return n.fits(r.job.shape, func(t *task) bool {
			return isLeaving(t) || r.victims[t.job] || slices.Contains(chosen, t.job) || slices.Contains(also, t.job)
		})
	}
	tries := 0
	var search func(rest []*job, price int)
	search = func(rest []*job, price int) {
		if tries++; price >= bound || tries > triesPerNode {
			return
		}
		if fitsWithout(nil) {
			best, cost, bound, ok = slices.Clone(chosen), price, price, true
			return
		}
		if price+1 >= bound || !fitsWithout(rest) {
			return
		}
		if r.mayTake(rest[0], chosen) {
			chosen = append(chosen, rest[0])
			search(rest[1:], price+rest[0].shape.replicas)
			chosen = chosen[:len(chosen)-1]
		}
		search(rest[1:], price)
	}
	search(candidates, 0)
	return best, cost, ok
}

// mayTake says whether a job may be a victim, beside those that have been chosen.
func (r *raid) mayTake(victim *job, chosen []*job) bool {
	q := victim.queue
	switch {
	case victim.status.GetEnding() != "":
		return false
	case q == r.job.queue:
		return victim.priority < r.job.priority
	case !r.guaranteed:
		return false
	}
	protected := false
	for resource, guarantee := range q.guarantee {
		if victim.shape.amounts[resource] == 0 {
			continue
		}
		left := q.used[resource] - r.leaving[q][resource]
		for _, v := range slices.Concat([]*job{victim}, chosen, slices.Collect(maps.Keys(r.victims))) {
			if v.queue == q {
				left -= v.shape.amounts[resource] * int64(v.shape.replicas)
			}
		}
		if protected = left < guarantee; !protected {
			break
		}
	}
	return !protected
}
