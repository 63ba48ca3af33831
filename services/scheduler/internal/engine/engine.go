// Package engine decides which job runs where. It knows nothing of Kafka, SQL or the clock.
//
// One goroutine owns an Engine. It tells it what has happened, calls Schedule, and takes the Changes.
// It must store those before it runs their effects, so that nothing is said that could be forgotten.
//
// What a node has free is never kept as a running total. It is counted from the node's leases.
package engine

import (
	"container/heap"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/scheduler/internal/placement"
)

// Settings are the engine's periods.
type Settings struct {
	// LeasePeriod is how long a worker may be silent, a lease unaccepted, or a released one without an outcome.
	LeasePeriod time.Duration
	// ClusterSilence is how long a cluster's executor may be silent. Its pods are probably still running.
	ClusterSilence time.Duration
	// ReserveAfter is how long a job is overtaken before room is kept for it.
	ReserveAfter time.Duration
}

// An Engine holds every unfinished job, and the fleet as the scheduler sees it.
type Engine struct {
	settings Settings
	// Now is to be set before each call.
	Now time.Time

	nodes     map[fleet.NodeKey]*node
	backends  map[string]*backend
	pools     map[string][]*platform
	index     *placement.Index[*node]
	softNodes int
	// total is what the nodes with executors have. It is nil when it must be added up again.
	total map[string]float64

	queues    map[string]*queue
	jobs      map[string]*job
	shapes    map[string]*shape
	wheres    map[string]*placement.Where[*node]
	active    map[*job]bool
	claimants map[*job]bool
	delayed   jobHeap
	sequence  int64

	// gained holds the nodes that may have more room than at the last round. With reconsider, all may.
	gained           map[*node]bool
	stirred          bool
	reconsider       bool
	reconsideredAt   time.Time
	owed             map[*executor]bool
	changedJobs      []*job
	changedNodes     map[*node]bool
	changedExecutors map[*executor]bool
	changes          Changes
}

// New returns an engine with nothing but the default queue.
func New(settings Settings, policy placement.Policy) *Engine {
	e := &Engine{
		settings: settings, index: placement.NewIndex[*node](policy),
		nodes: map[fleet.NodeKey]*node{}, backends: map[string]*backend{},
		queues: map[string]*queue{}, jobs: map[string]*job{}, shapes: map[string]*shape{}, wheres: map[string]*placement.Where[*node]{},
		active: map[*job]bool{}, claimants: map[*job]bool{},
		gained: map[*node]bool{}, owed: map[*executor]bool{}, changedNodes: map[*node]bool{}, changedExecutors: map[*executor]bool{},
		delayed: jobHeap{before: func(a, b *job) bool { return a.status.GetNotBefore().AsTime().Before(b.status.GetNotBefore().AsTime()) }},
	}
	e.setQueue(&musterv1.Queue{Name: jobs.DefaultQueue})
	return e
}

// Changes is what has to be stored, and what may be done once it has been.
type Changes struct {
	Jobs          []JobRow
	Nodes         []NodeRow
	Executors     []ExecutorRow
	Queues        []*musterv1.Queue
	DeletedQueues []string
	// These have long been gone.
	ForgottenNodes     []fleet.NodeKey
	ForgottenExecutors []ExecutorRow
	Effects            []func()
	// Leases are those that have been granted, and Endings the attempts that have ended.
	Leases, Endings []Event
}

// An Event is something to count.
type Event struct {
	Queue, Backend, Cause string
	Waited                time.Duration
}

// Empty says whether there is nothing to store.
func (c Changes) Empty() bool {
	return len(c.Jobs)+len(c.Nodes)+len(c.Executors)+len(c.Queues)+len(c.DeletedQueues)+len(c.ForgottenNodes) == 0
}

// After adds an effect.
func (e *Engine) After(effect func()) { e.changes.Effects = append(e.changes.Effects, effect) }

// TakeChanges returns all that has changed since the last call. The rows are good until the next call of any method.
func (e *Engine) TakeChanges() Changes {
	for x := range e.owed {
		e.answer(x)
	}
	c := e.changes
	for _, j := range e.changedJobs {
		c.Jobs = append(c.Jobs, j.takeRow())
		if jobs.IsFinal(j.state()) {
			e.forget(j)
		}
	}
	for n := range e.changedNodes {
		c.Nodes = append(c.Nodes, n.takeRow())
	}
	for x := range e.changedExecutors {
		c.Executors = append(c.Executors, x.ExecutorRow)
	}
	e.changes, e.changedJobs = Changes{}, nil
	e.owed, e.changedNodes, e.changedExecutors = map[*executor]bool{}, map[*node]bool{}, map[*executor]bool{}
	return c
}

// A jobHeap keeps each job's place, so that any can be taken out. A job is in at most one.
type jobHeap struct {
	jobs   []*job
	before func(a, b *job) bool
}

func (h *jobHeap) Len() int           { return len(h.jobs) }
func (h *jobHeap) Less(i, j int) bool { return h.before(h.jobs[i], h.jobs[j]) }

func (h *jobHeap) Swap(i, j int) {
	h.jobs[i], h.jobs[j] = h.jobs[j], h.jobs[i]
	h.jobs[i].place, h.jobs[j].place = i, j
}

func (h *jobHeap) Push(x any) {
	j := x.(*job)
	j.heap, j.place, h.jobs = h, len(h.jobs), append(h.jobs, j)
}

func (h *jobHeap) Pop() any {
	last := len(h.jobs) - 1
	j := h.jobs[last]
	j.heap, h.jobs[last], h.jobs = nil, nil, h.jobs[:last]
	return j
}

func (j *job) leaveHeap() {
	if j.heap != nil {
		heap.Remove(j.heap, j.place)
	}
}
