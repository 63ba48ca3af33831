package tracker

import (
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/agent/internal/outbox"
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
	t.removePodLocked(p.UID)
}

// Deduplicate has a pod share what is already held of it, so that a new list does not double the memory.
func (t *Tracker) Deduplicate(p describe.Pod) describe.Pod {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.pods[p.UID].task; known != nil && p.Task != nil && *known.Task == *p.Task {
		p.Task = known.Task
	}
	return p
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
			t.removePodLocked(uid)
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
		t.departLocked(p.task, "the pod's labels changed before it finished, so it is no longer this task")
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
	t.pods[seen.UID] = p
}

func (t *Tracker) updateLocked(known *task, now *describe.Task) {
	known.Task = now
	t.dueTasks.Insert(known)
	if now.GiveUpAt.IsZero() {
		t.stuck.Delete(known)
	} else {
		t.stuck.Insert(known)
	}
}

func (t *Tracker) removePodLocked(uid types.UID) {
	p := t.pods[uid]
	delete(t.pods, uid)
	t.countLocked(p, -1)
	if p.task != nil {
		t.departLocked(p.task, "the pod was deleted before it finished")
	}
}

// departLocked keeps a task until its outcome has been reported.
func (t *Tracker) departLocked(gone *task, reason string) {
	if gone.Finished() && !t.dueTasks.Has(gone) {
		return
	}
	t.dueTasks.Delete(gone)
	t.stuck.Delete(gone)
	if !gone.Finished() {
		gone.Task, gone.leftAt = gone.Lost(reason), time.Now()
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
