package tracker

import (
	"slices"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/agent/internal/outbox"
	"example.com/muster/services/internal/model/report"
)

// PutNode notes a new or changed node.
func (t *Tracker) PutNode(node describe.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.putNodeLocked(node)
}

// DeleteNode notes a node's deletion, with its last state.
func (t *Tracker) DeleteNode(node describe.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeNodeLocked(node)
}

// ReplaceNodes notes all the nodes that there are.
func (t *Tracker) ReplaceNodes(nodes []describe.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	listed := sets.New[string]()
	for _, node := range nodes {
		listed.Insert(node.Name)
		t.putNodeLocked(node)
	}
	for name, node := range t.nodes {
		if !listed.Has(name) {
			t.removeNodeLocked(node)
		}
	}
	t.inventoryDue = true
}

func (t *Tracker) putNodeLocked(node describe.Node) {
	known, exists := t.nodes[node.Name]
	if known == node {
		return
	}
	if exists && known.UID != node.UID {
		t.removeNodeLocked(known)
	}
	t.nodes[node.Name] = node
	t.dueNodes.Insert(node.Name)
	// A removal voids usage, and a change may bring a new resource.
	t.dueUsage.Insert(node.Name)
}

func (t *Tracker) removeNodeLocked(node describe.Node) {
	changed := t.dueNodes.Has(node.Name) || t.nodes[node.Name] != node
	delete(t.nodes, node.Name)
	t.dueNodes.Delete(node.Name)
	t.dueUsage.Delete(node.Name)
	if len(t.removed) >= maxDeparted {
		t.dropLocked()
		return
	}
	t.removed = append(t.removed, removal{node, changed})
}

// PutPod notes a new or changed pod.
func (t *Tracker) PutPod(p describe.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.putPodLocked(p)
}

// DeletePod notes a pod's deletion, with its last state.
func (t *Tracker) DeletePod(p describe.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.putPodLocked(p)
	t.removePodLocked(p.UID, (*describe.Task).Deleted)
}

// Describe trims a pod in the light of what it has been. The result shares what is already held of it,
// so that a new list does not double the memory.
func (t *Tracker) Describe(picker describe.Picker, seen *corev1.Pod) describe.Pod {
	var before *describe.Task
	t.mu.Lock()
	if known := t.pods[seen.UID].task; known != nil {
		before = known.Task
	}
	t.mu.Unlock()
	p := picker.TrimPod(seen, before)
	if before != nil && p.Task != nil && *before == *p.Task {
		p.Task = before
	}
	return p
}

// SetRefused notes the pods of a node that a drain could not evict.
func (t *Tracker) SetRefused(node string, refused []describe.Occupant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Equal(t.refused[node], refused) {
		return
	}
	if t.refused[node] = refused; len(refused) == 0 {
		delete(t.refused, node)
	}
	if _, exists := t.nodes[node]; exists {
		t.dueUsage.Insert(node)
	}
}

// ReplacePods notes all the pods that there are.
func (t *Tracker) ReplacePods(pods []describe.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	listed := make(sets.Set[types.UID], len(pods))
	for _, p := range pods {
		listed.Insert(p.UID)
		t.putPodLocked(p)
	}
	for uid := range t.pods {
		if !listed.Has(uid) {
			t.removePodLocked(uid, (*describe.Task).Missing)
		}
	}
	t.inventoryDue = true
}

func (t *Tracker) putPodLocked(seen describe.Pod) {
	p := t.pods[seen.UID]
	if p.node != seen.Node || p.share != seen.Share {
		t.countLocked(p, -1)
		p.node, p.share = seen.Node, seen.Share
		t.countLocked(p, +1)
	}
	if p.task != nil && (seen.Task == nil || seen.Task.Attempt != p.task.Attempt) {
		t.departLocked(p.task, (*describe.Task).Relabelled)
		p.task = nil
	}
	switch {
	case seen.Task == nil:
	case p.task == nil:
		p.task = &task{owner: seen.Task.Owner}
		t.askOwnerLocked(p.task.owner)
		t.updateLocked(p.task, seen.Task)
	// An outcome is final, whatever Kubernetes says of the pod afterwards.
	case !p.task.Finished() && *p.task.Task != *seen.Task:
		t.updateLocked(p.task, seen.Task)
	}
	if p.live = (describe.Attempt{}); p.task == nil && !seen.Ended {
		p.live = seen.Attempt
	}
	t.pods[seen.UID] = p
}

func (t *Tracker) updateLocked(known *task, now *describe.Task) {
	t.setLocked(known, now)
	t.dueTasks.Insert(known)
	if now.Patience == 0 {
		delete(t.stuck, known)
	} else if _, stuck := t.stuck[known]; !stuck {
		t.stuck[known] = time.Now()
	}
}

func (t *Tracker) setLocked(known *task, now *describe.Task) {
	if now.Status == report.Running {
		known.why = nil
	}
	if known.Task = now; now.AsksJob {
		t.unexplained = append(t.unexplained, known)
	}
}

// An ending gives the outcome of a task whose pod has gone before it finished.
type ending func(*describe.Task) *describe.Task

func (t *Tracker) removePodLocked(uid types.UID, end ending) {
	p := t.pods[uid]
	delete(t.pods, uid)
	t.countLocked(p, -1)
	if p.task != nil {
		t.departLocked(p.task, end)
	}
}

// departLocked keeps a task until its outcome has been reported.
func (t *Tracker) departLocked(gone *task, end ending) {
	if gone.Finished() && !t.dueTasks.Has(gone) {
		return
	}
	t.dueTasks.Delete(gone)
	delete(t.stuck, gone)
	if !gone.Finished() {
		gone.leftAt = time.Now()
		t.setLocked(gone, end(gone.Task))
	}
	if len(t.departed) >= maxDeparted {
		t.dropLocked()
		return
	}
	t.departed = append(t.departed, gone)
}

func (t *Tracker) countLocked(p pod, change int64) {
	if p.node == (unique.Handle[string]{}) {
		return
	}
	load := t.loads[p.node]
	if load == nil {
		load = describe.Load{}
		t.loads[p.node] = load
	}
	if load[p.share] += change; load[p.share] == 0 {
		delete(load, p.share)
	}
	if len(load) == 0 {
		delete(t.loads, p.node)
	}
	if _, exists := t.nodes[p.node.Value()]; exists {
		t.dueUsage.Insert(p.node.Value())
	}
}

// PutEvent notes an event, which may come before its pod.
func (t *Tracker) PutEvent(event describe.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.reportEventLocked(event):
	case len(t.earlyEvents) < maxEarlyEvents:
		t.earlyEvents = append(t.earlyEvents, earlyEvent{event, time.Now()})
	default:
		t.onDrop(outbox.Remark)
	}
}

// ReplaceEvents notes listed events. Those whose pods are unknown have outlived them.
func (t *Tracker) ReplaceEvents(events []describe.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, event := range events {
		t.reportEventLocked(event)
	}
}
