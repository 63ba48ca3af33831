package engine

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/scheduler/internal/placement"
)

// A NodeRow is what is stored of a node.
type NodeRow struct {
	fleet.NodeKey
	// State is nil in Changes if it is as it was.
	State     *musterv1.NodeState
	Revision  int64
	RemovedAt time.Time
	// Others is what is in use apart from leases, as of Reported.
	Others   resources.Amounts
	Reported report.Stamp
}

type node struct {
	NodeRow
	stateChanged bool
	host         placement.Host[*node]
	backend      *backend
	allocatable  resources.Amounts
	// gpu is the resource that its devices are of.
	gpu       string
	platforms []*platform
	soft      bool
	indexed   bool
	// tasks are those that hold resources. claims has a job once for each replica that room is kept for.
	tasks  []*task
	claims []*job
}

type platform struct {
	pool        string
	backends    []string
	selector    labels.Selector
	tolerations []*musterv1.Toleration
}

func (n *node) takeRow() NodeRow {
	row := n.NodeRow
	if !n.stateChanged {
		row.State = nil
	}
	n.stateChanged = false
	return row
}

func (e *Engine) node(key fleet.NodeKey) *node {
	n := e.nodes[key]
	if n == nil {
		n = &node{NodeRow: NodeRow{NodeKey: key}, backend: e.backend(key.Backend)}
		n.host.Node, n.host.Name = n, key.String()
		e.nodes[key], n.backend.nodes[key.Hostname] = n, n
	}
	return n
}

// LoadNode restores a node.
func (e *Engine) LoadNode(row NodeRow) {
	n := e.node(row.NodeKey)
	n.NodeRow = row
	e.describe(n)
}

// SeeNode applies a node-change, unless it is stale.
func (e *Engine) SeeNode(change *musterv1.NodeChange) {
	n := e.node(fleet.KeyOf(change))
	if removal := change.GetRemoval(); removal != nil {
		n.RemovedAt = times.Latest(n.RemovedAt, removal.GetTime().AsTime())
	}
	if change.GetRevision() > n.Revision {
		n.State, n.Revision, n.stateChanged = change.GetNode(), change.GetRevision(), true
	}
	e.changedNodes[n] = true
	e.describe(n)
}

// SeeUsage applies a usage report, unless it is stale.
func (e *Engine) SeeUsage(backend string, stamp report.Stamp, usage *operatorpb.UpdateNodeUsageBody) {
	n := e.node(fleet.NodeKey{Backend: backend, Hostname: usage.GetHostname()})
	if stamp.Compare(n.Reported) < 0 {
		return
	}
	others := resources.Amounts{}
	for resource, text := range usage.GetUsageFields() {
		used, readable := resources.Amount(resource, text)
		leased, _ := resources.Amount(resource, usage.GetLeasedUsageFields()[resource])
		if !readable {
			// None of it can be counted on.
			others[resource] = math.MaxInt64 / 4
		} else if used > leased {
			others[resource] = used - leased
		}
	}
	same := n.usageKnown() && maps.Equal(others, n.Others)
	n.Others, n.Reported, e.changedNodes[n] = others, stamp, true
	if !same {
		e.review(n)
	}
}

// SetPools replaces every pool. They have been checked.
func (e *Engine) SetPools(pools []*musterv1.Pool) {
	e.pools = map[string][]*platform{}
	for _, p := range pools {
		for _, whole := range pool.Platforms(p) {
			selector, _ := pool.ParseSelector(whole.GetSelector())
			e.pools[p.GetName()] = append(e.pools[p.GetName()], &platform{p.GetName(), p.GetBackends(), selector, whole.GetTolerations()})
		}
	}
	for _, n := range e.nodes {
		e.describe(n)
	}
}

// describe works out what follows from a node's state.
func (e *Engine) describe(n *node) {
	allocatable := resources.AmountsOf(n.State.GetAllocatable())
	if !maps.Equal(allocatable, n.allocatable) || !n.State.GetExists() || !n.indexed {
		e.total = nil
	}
	n.allocatable, n.gpu, n.platforms = allocatable, "", nil
	for _, name := range slices.Backward(resources.GPUs) {
		if allocatable[name] > 0 {
			n.gpu = name
		}
	}
	lasting := slices.DeleteFunc(slices.Clone(n.State.GetTaints()), func(t *operatorpb.Taint) bool { return strings.HasPrefix(t.GetKey(), "node.kubernetes.io/") })
	for _, platforms := range e.pools {
		for _, p := range platforms {
			if (len(p.backends) == 0 || slices.Contains(p.backends, n.Backend)) && p.selector.Matches(labels.Set(n.State.GetLabels())) && pool.Untolerated(lasting, p.tolerations) == nil {
				n.platforms = append(n.platforms, p)
			}
		}
	}
	if n.soft {
		e.softNodes--
	}
	if n.soft = slices.ContainsFunc(lasting, isSoft); n.soft {
		e.softNodes++
	}
	e.review(n)
}

func isSoft(t *operatorpb.Taint) bool { return t.GetEffect() == "PreferNoSchedule" }

func (n *node) usageKnown() bool { return n.Reported.Time.After(n.RemovedAt) }

// closed says why the node takes no new task at all, or is empty.
func (n *node) closed(ignoreCordon bool) string {
	switch x := n.executor(); {
	case !n.State.GetExists():
		return "removed"
	case x == nil:
		return "no executor"
	case x.session == nil:
		return "executor disconnected"
	case x.Drained:
		return "executor drained"
	case n.State.GetCordon() != nil && !ignoreCordon:
		return "cordoned"
	case !n.State.GetAvailable():
		return "unavailable"
	case !n.usageKnown():
		return "usage unknown"
	}
	return ""
}

// review puts a node in the index or takes it out, after any change other than to its tasks and claims.
// A worker that is busy is left out too, so that choosing need not look at each of thousands.
func (e *Engine) review(n *node) {
	n.host.Room = n.room(nil)
	if n.indexed = n.closed(false) == "" && (n.executor().Hostname == "" || n.executor().busy() == ""); n.indexed {
		e.index.Put(&n.host, n.host.Room)
	} else {
		e.index.Remove(&n.host)
	}
	e.gain(n)
}

func (e *Engine) recount(n *node) { e.index.Resize(&n.host, n.room(nil)) }

func (e *Engine) gain(n *node) { e.gained[n], e.stirred = true, true }

// room is what is free of CPU, memory and each GPU, counting as free the tasks that gone picks.
func (n *node) room(gone func(*task) bool) placement.Room {
	r := n.unclaimed(gone)
	for _, j := range n.claims {
		size := j.shape.Size
		r.CPU, r.Memory = r.CPU-size.CPU, r.Memory-size.Memory
		takeEmptiest(r.GPUs, int64(size.GPUs), size.Share)
	}
	return r
}

// unclaimed is room as if nothing were claimed.
func (n *node) unclaimed(gone func(*task) bool) placement.Room {
	r := placement.Room{
		CPU: n.allocatable[resources.CPU] - n.Others[resources.CPU], Memory: n.allocatable[resources.Memory] - n.Others[resources.Memory],
		GPUs: slices.Repeat([]int32{placement.Whole}, int(min(n.allocatable[n.gpu]/placement.Whole, jobs.MaxGPUs))),
	}
	// Others' GPUs, and tasks' on devices that have since failed, are on no device in particular.
	unplaced := (n.Others[n.gpu] + placement.Whole - 1) / placement.Whole
	for _, t := range n.tasks {
		if gone != nil && gone(t) {
			continue
		}
		size := t.job.shape.Size
		r.CPU, r.Memory = r.CPU-size.CPU, r.Memory-size.Memory
		for _, d := range t.GetDevices() {
			if int(d) < len(r.GPUs) {
				r.GPUs[d] -= size.Share
			} else {
				unplaced++
			}
		}
	}
	takeEmptiest(r.GPUs, unplaced, placement.Whole)
	return r
}

func takeEmptiest(gpus []int32, count int64, share int32) {
	for range min(count, int64(len(gpus))) {
		i := slices.Index(gpus, slices.Max(gpus))
		gpus[i] = max(0, gpus[i]-share)
	}
}

// free is room for any other resource.
func (n *node) free(resource string, gone func(*task) bool) int64 {
	free := n.allocatable[resource] - n.Others[resource]
	for _, t := range n.tasks {
		if gone == nil || !gone(t) {
			free -= t.job.shape.takes(resource)
		}
	}
	for _, j := range n.claims {
		free -= j.shape.takes(resource)
	}
	return free
}

// lacks names a resource, of those that placement does not weigh, of which there is too little.
func (n *node) lacks(s *shape, gone func(*task) bool) string {
	for _, resource := range s.extras {
		if n.free(resource, gone) < s.amounts[resource] {
			return resource
		}
	}
	if _, counted := n.allocatable[resources.Pods]; counted && n.free(resources.Pods, gone) < 1 {
		return resources.Pods
	}
	return ""
}

func (n *node) fits(s *shape, gone func(*task) bool) bool {
	room := n.host.Room
	if gone != nil {
		room = n.room(gone)
	}
	return room.Fits(s.Size) && n.lacks(s, gone) == ""
}

// slots is how many tasks of a shape fit at once.
func (n *node) slots(s *shape, gone func(*task) bool) int {
	room, slots := n.room(gone), int64(jobs.MaxReplicas)
	bound := func(have, need int64) {
		if need > 0 {
			slots = min(slots, max(0, have)/need)
		}
	}
	bound(room.CPU, s.CPU)
	bound(room.Memory, s.Memory)
	if s.GPUs > 0 {
		var shares int64
		for _, free := range room.GPUs {
			shares += int64(free / s.Share)
		}
		bound(shares, int64(s.GPUs))
	}
	for _, resource := range s.extras {
		bound(n.free(resource, gone), s.amounts[resource])
	}
	if _, counted := n.allocatable[resources.Pods]; counted {
		bound(n.free(resources.Pods, gone), 1)
	}
	return int(slots)
}

func (e *Engine) totals() map[string]float64 {
	if e.total == nil {
		e.total = map[string]float64{}
		for _, n := range e.nodes {
			if n.State.GetExists() && n.executor() != nil {
				for resource, amount := range n.allocatable {
					e.total[resource] += float64(amount)
				}
			}
		}
	}
	return e.total
}
