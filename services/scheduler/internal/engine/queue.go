package engine

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/resources"
)

type queue struct {
	*musterv1.Queue
	guarantee, limit resources.Amounts
	used             resources.Amounts
	lines            map[lineKey]*line
	// unfinished counts its jobs, and activeAt those with leases, by priority.
	unfinished int
	activeAt   map[int32]int
	// overtaken counts the placements that fair order put after this queue's waiting jobs.
	overtaken int
	// reserving is the one job of the queue for which room may be left idle.
	reserving *job
}

type lineKey struct {
	shape    *shape
	priority int32
}

// A line is the waiting jobs of a queue that are alike, oldest first. If the first does not fit none
// does, so a round costs no more for a million jobs than for one.
type line struct {
	lineKey
	jobHeap
	blocked bool
	// stuck is the first job, if it has failed to fit. The next two are from when it first did.
	stuck      *job
	stuckSince time.Time
	overtaken  int
}

func (l *line) compare(other *line) int {
	return cmp.Or(cmp.Compare(other.priority, l.priority), cmp.Compare(l.jobs[0].Sequence, other.jobs[0].Sequence))
}

func (e *Engine) enqueue(j *job) {
	e.stirred = true
	if at := j.status.GetNotBefore(); at != nil && at.AsTime().After(e.Now) {
		heap.Push(&e.delayed, j)
		return
	}
	key := lineKey{j.shape, j.priority}
	l := j.queue.lines[key]
	if l == nil {
		l = &line{lineKey: key, jobHeap: jobHeap{before: func(a, b *job) bool { return a.Sequence < b.Sequence }}}
		j.queue.lines[key] = l
	}
	if heap.Push(&l.jobHeap, j); l.jobs[0] == j {
		l.blocked = false
	}
}

// exceeds names a resource of which the queue would hold more than bounds, given more as well.
func (q *queue) exceeds(bounds resources.Amounts, s *shape, more resources.Amounts) string {
	for resource, bound := range bounds {
		if need := s.amounts[resource]; need > 0 && q.used[resource]+more[resource]+need*int64(s.replicas) > bound {
			return resource
		}
	}
	return ""
}

// guarantees says whether a job of the shape is within the guarantee.
func (q *queue) guarantees(s *shape, more resources.Amounts) bool {
	for resource := range q.guarantee {
		if s.amounts[resource] > 0 {
			return q.exceeds(q.guarantee, s, more) == ""
		}
	}
	return false
}

// dominantShare is the largest part that the queue holds of any one resource.
func (e *Engine) dominantShare(q *queue) (share float64) {
	totals := e.totals()
	for resource, used := range q.used {
		if totals[resource] > 0 {
			share = max(share, float64(used)/totals[resource])
		}
	}
	return share
}

func (e *Engine) setQueue(config *musterv1.Queue) {
	q := e.queues[config.GetName()]
	if q == nil {
		q = &queue{used: resources.Amounts{}, lines: map[lineKey]*line{}, activeAt: map[int32]int{}}
		e.queues[config.GetName()] = q
	}
	q.Queue, q.guarantee, q.limit = config, resources.AmountsOf(config.GetGuarantee()), resources.AmountsOf(config.GetLimit())
	e.stirred, e.reconsider = true, true
}

// LoadQueue restores a queue.
func (e *Engine) LoadQueue(config *musterv1.Queue) { e.setQueue(config) }

// Queue returns a queue's definition, or nil.
func (e *Engine) Queue(name string) *musterv1.Queue {
	if q := e.queues[name]; q != nil {
		return q.Queue
	}
	return nil
}

// ApplyQueues takes queues that have been checked. A lower limit stops nothing that is running.
func (e *Engine) ApplyQueues(configs []*musterv1.Queue, dryRun bool) (changes []*musterv1.QueueChange, err error) {
	count := len(e.queues)
	for _, config := range configs {
		change := &musterv1.QueueChange{Name: config.GetName(), Action: "changed", Before: e.Queue(config.GetName()), After: config}
		if change.GetBefore() == nil {
			change.Action = "created"
			count++
		} else if proto.Equal(change.GetBefore(), config) {
			change.Action = "unchanged"
		}
		changes = append(changes, change)
	}
	if count > jobs.MaxQueues {
		return nil, status.Errorf(codes.FailedPrecondition, "there can be at most %d queues", jobs.MaxQueues)
	}
	if !dryRun {
		for _, config := range configs {
			e.setQueue(config)
		}
		e.changes.Queues = append(e.changes.Queues, configs...)
	}
	return changes, nil
}

// DeleteQueue refuses a queue that has jobs.
func (e *Engine) DeleteQueue(name string) error {
	switch q := e.queues[name]; {
	case q == nil:
		return status.Errorf(codes.NotFound, "no queue is named %.70q; `muster queues` lists them", name)
	case name == jobs.DefaultQueue:
		return status.Error(codes.FailedPrecondition, "the default queue stays; to close it, list only an admin among its users")
	case q.unfinished > 0:
		return status.Errorf(codes.FailedPrecondition, "queue %s has %d unfinished jobs; cancel them or wait for them", name, q.unfinished)
	}
	delete(e.queues, name)
	e.changes.Queues = slices.DeleteFunc(e.changes.Queues, func(q *musterv1.Queue) bool { return q.GetName() == name })
	e.changes.DeletedQueues = append(e.changes.DeletedQueues, name)
	return nil
}

// Queues lists them by name.
func (e *Engine) Queues() (states []*musterv1.QueueState) {
	for _, name := range slices.Sorted(maps.Keys(e.queues)) {
		q, active := e.queues[name], 0
		for _, count := range q.activeAt {
			active += count
		}
		states = append(states, &musterv1.QueueState{
			Queue: q.Queue, Queued: int32(q.unfinished - active), Active: int32(active), Used: q.used.InUnits(), DominantShare: e.dominantShare(q),
		})
	}
	return states
}
