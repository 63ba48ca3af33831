// Package tracker remembers a cluster, and decides what to report of it and in what order.
//
// Observations only mark what has changed. Flush alone writes reports, under the same lock, so an
// inventory is a consistent cut: it holds all that was reported before it and is not known to be gone.
package tracker

import (
	"log/slog"
	"sync"
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/agent/internal/outbox"
	"example.com/muster/services/internal/model/conditions"
)

const (
	// crossWatchGrace is how long one watch is given to catch up with another: the nodes' with a pod's
	// deletion, and the pods' with an event.
	crossWatchGrace = 2 * time.Second
	// Limits on what waits for a Flush, which does not come while a watch is broken.
	maxDeparted, maxEarlyEvents = 200_000, 10_000
)

// A Tracker is safe for concurrent use.
type Tracker struct {
	outbox *outbox.Outbox
	log    *slog.Logger
	// onDrop counts what there was no room for.
	onDrop func(outbox.Class)

	mu    sync.Mutex
	rules *conditions.Rules
	memory
}

type memory struct {
	nodes map[string]describe.Node
	pods  map[types.UID]pod
	loads map[unique.Handle[string]]describe.Load
	// owners holds the top of each chain that has been asked for; nil until the answer comes.
	owners map[unique.Handle[describe.Owner]]*describe.Owner

	// refused holds, by node, the evictions that a drain could not carry out.
	refused map[string][]describe.Occupant

	// What has yet to be reported.
	dueNodes, dueUsage sets.Set[string]
	dueTasks           sets.Set[*task]
	removed            []removal
	departed           []*task
	// stuck holds when each such task was first seen so.
	stuck         map[*task]time.Time
	earlyEvents   []earlyEvent
	unaskedOwners []unique.Handle[describe.Owner]
	unexplained   []*task
	inventoryDue  bool
}

type pod struct {
	node  unique.Handle[string]
	share describe.Share
	task  *task
	// live is the attempt of a pod that is no task and has not ended, or else zero.
	live describe.Attempt
}

type task struct {
	*describe.Task
	// owner is the first that the pod was seen with, so that its workflow never changes.
	owner unique.Handle[describe.Owner]
	// leftAt is set when an unfinished task's pod goes.
	leftAt time.Time
	// why is the pod's latest event that explains a wait, or nil.
	why *describe.Event
}

type removal struct {
	describe.Node
	// changed says that the node's last state has not been reported. A delete does not record it.
	changed bool
}

type earlyEvent struct {
	describe.Event
	seenAt time.Time
}

// New returns a Tracker that knows nothing yet.
func New(out *outbox.Outbox, log *slog.Logger, onDrop func(outbox.Class)) *Tracker {
	t := &Tracker{outbox: out, log: log, onDrop: onDrop}
	t.Forget()
	return t
}

// Forget is for when another agent has been reporting. Changes since would pass for new ones.
func (t *Tracker) Forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.memory = memory{
		nodes: map[string]describe.Node{}, pods: map[types.UID]pod{}, loads: map[unique.Handle[string]]describe.Load{},
		owners:   map[unique.Handle[describe.Owner]]*describe.Owner{},
		refused:  map[string][]describe.Occupant{},
		dueNodes: sets.New[string](), dueUsage: sets.New[string](), dueTasks: sets.New[*task](), stuck: map[*task]time.Time{},
	}
}

// SetRules has every node judged again.
func (t *Tracker) SetRules(rules conditions.Rules) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rules = &rules
	for name := range t.nodes {
		t.dueNodes.Insert(name)
	}
}

// RepeatAll has the whole state reported again.
func (t *Tracker) RepeatAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inventoryDue = true
	for name := range t.nodes {
		t.dueNodes.Insert(name)
		t.dueUsage.Insert(name)
	}
	for _, p := range t.pods {
		if p.task != nil {
			t.dueTasks.Insert(p.task)
		}
	}
}

// RepeatOne has something small reported again, which keeps proxies from closing a quiet stream.
func (t *Tracker) RepeatOne() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name := range t.nodes {
		t.dueUsage.Insert(name)
		return
	}
	t.inventoryDue = true
}

// RequestInventory has inventories sent at the next chance.
func (t *Tracker) RequestInventory() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inventoryDue = true
}

// Size counts the nodes and pods.
func (t *Tracker) Size() (nodes, pods int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.nodes), len(t.pods)
}

// dropLocked gives up on a farewell. The next inventory stands in for it.
func (t *Tracker) dropLocked() {
	t.onDrop(outbox.Farewell)
	t.inventoryDue = true
}
