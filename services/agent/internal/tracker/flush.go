package tracker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
	"unique"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/agent/internal/outbox"
	"example.com/muster/services/internal/model/report"
)

// InventoryDue says whether Flush would send inventories, were it allowed to vouch.
func (t *Tracker) InventoryDue() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inventoryDueLocked()
}

func (t *Tracker) inventoryDueLocked() bool {
	return t.inventoryDue && t.rules != nil && t.outbox.Bytes(outbox.Inventory) == 0
}

// Flush reports what has changed. Call it only while nodes and pods are both being watched, and
// vouch only if the API server has just answered. It does nothing until there are rules.
//
// A task is lost if its node is removed after the task's first report and before its outcome, so
// order matters: tasks' own outcomes, then removals, then what a removal may have caused, and the
// tasks of a node that has come back.
func (t *Tracker) Flush(vouch bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rules == nil {
		return
	}
	now := time.Now()
	for one, seenAt := range t.stuck {
		if now.Sub(cmp.Or(one.StuckSince, seenAt)) > one.Patience {
			t.updateLocked(one, one.Stuck())
		}
	}
	takeInventory := vouch && t.inventoryDueLocked()
	if takeInventory || len(t.removed) > 0 {
		t.reportTasksLocked(now, func(one *task) bool {
			return one.Finished() && one.leftAt.IsZero() && one.Status != report.FailedBackendError
		})
	}
	t.reportNodesLocked()
	if takeInventory {
		t.inventoryDue = false
		t.outbox.PutInventory(nodeInventory(slices.Sorted(maps.Keys(t.nodes))))
	}
	t.reportTasksLocked(now, func(*task) bool { return true })
	if takeInventory {
		tasks := t.tasksLocked()
		t.outbox.PutInventory(taskInventory(t.attemptsLocked(tasks)))
		t.pruneOwnersLocked(tasks)
	}
	t.reportUsageLocked()
	t.earlyEvents = slices.DeleteFunc(t.earlyEvents, func(e earlyEvent) bool {
		return t.reportEventLocked(e.Event) || now.Sub(e.seenAt) > crossWatchGrace
	})
}

// tasksLocked includes those whose pods are gone, lest an inventory overtake their outcomes.
func (t *Tracker) tasksLocked() []*task {
	tasks := slices.Clone(t.departed)
	for _, p := range t.pods {
		if p.task != nil {
			tasks = append(tasks, p.task)
		}
	}
	return tasks
}

// attemptsLocked adds the live pods that are no tasks. Under other settings they may have been, and
// they have not vanished.
func (t *Tracker) attemptsLocked(tasks []*task) []describe.Attempt {
	attempts := make([]describe.Attempt, 0, len(t.pods)+len(t.departed))
	for _, one := range tasks {
		attempts = append(attempts, one.Attempt)
	}
	for _, p := range t.pods {
		if p.live != (describe.Attempt{}) {
			attempts = append(attempts, p.live)
		}
	}
	return attempts
}

// nodeSlot keeps a queued report of each of a node's stages.
func nodeSlot(node *operatorpb.UpdateNodeBody) outbox.Slot {
	return outbox.Slot{Key: "node/" + node.GetHostname() + "/" + describe.StageOf(node)}
}

func (t *Tracker) reportNodesLocked() {
	for _, node := range t.removed {
		last := node.Report(*t.rules)
		if node.changed {
			// If there is no room, the removal's own refusal is counted.
			t.outbox.Put(outbox.Farewell, nodeSlot(last), nodeMessage(last))
		}
		last.Delete = true
		if !t.outbox.Put(outbox.Farewell, outbox.Slot{}, nodeMessage(last)) {
			t.dropLocked()
		}
	}
	t.removed = nil
	for name := range t.dueNodes {
		if node := t.nodes[name].Report(*t.rules); !t.outbox.Put(outbox.State, nodeSlot(node), nodeMessage(node)) {
			return
		}
		t.dueNodes.Delete(name)
	}
}

func (t *Tracker) reportUsageLocked() {
	for name := range t.dueUsage {
		usage := &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: t.nodes[name].Usage(t.loads[unique.Make(name)], t.refused[name])}
		if !t.outbox.Put(outbox.State, outbox.Slot{Key: "usage/" + name}, &operatorpb.ListenerMessage{Body: usage}) {
			return
		}
		t.dueUsage.Delete(name)
	}
}

func (t *Tracker) reportTasksLocked(now time.Time, wanted func(*task) bool) {
	t.departed = slices.DeleteFunc(t.departed, func(one *task) bool {
		top, known := t.topOwnerLocked(one)
		if !known || one.AsksJob || !wanted(one) || now.Sub(one.leftAt) < crossWatchGrace {
			return false
		}
		if !t.reportTaskLocked(outbox.Farewell, one, top) {
			t.dropLocked()
		}
		return true
	})
	for one := range t.dueTasks {
		top, known := t.topOwnerLocked(one)
		if !known || one.AsksJob || !wanted(one) {
			continue
		}
		if one.Status != "" && !t.reportTaskLocked(outbox.State, one, top) {
			return
		}
		t.dueTasks.Delete(one)
	}
}

// reportTaskLocked keeps the first time of each stage, which decides what a node's removal does to the task.
func (t *Tracker) reportTaskLocked(class outbox.Class, one *task, top describe.Owner) bool {
	stage := outbox.Slot{Key: fmt.Sprintf("task/%s/%d/%s/%t", one.Attempt.TaskUUID, one.Attempt.RetryID, one.Status, one.Bound), KeepsPlace: true}
	return t.outbox.Put(class, stage, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdatePod{UpdatePod: one.Report(top, one.why)}})
}

// reportEventLocked says whether the event's pod is known.
func (t *Tracker) reportEventLocked(event describe.Event) bool {
	p, known := t.pods[event.Pod]
	if p.task != nil {
		if why := p.task.why; event.Explains && p.task.Status != report.Running && !p.task.Finished() && (why == nil || !event.At.Before(why.At)) {
			if p.task.why = &event; p.task.Unexplained {
				t.dueTasks.Insert(p.task)
			}
		}
		body := &operatorpb.ListenerMessage_PodEvent{PodEvent: event.Report(p.task.Attempt)}
		if !t.outbox.Put(outbox.Remark, outbox.Slot{}, &operatorpb.ListenerMessage{Body: body}) {
			t.onDrop(outbox.Remark)
		}
	}
	return known
}

func nodeMessage(body *operatorpb.UpdateNodeBody) *operatorpb.ListenerMessage {
	return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: body}}
}
