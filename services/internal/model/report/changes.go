package report

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/record"
)

// Why a node was removed.
const (
	RemovedByDelete    = "deleted"
	RemovedByInventory = "not_in_inventory"
	RemovedByRetiring  = "backend_retired"
	RemovedBySilence   = "worker_silent"
)

// DecodeNodeChange reads and checks a record of node-changes.
func DecodeNodeChange(r *kgo.Record, depth record.Depth) (*musterv1.NodeChange, error) {
	var change musterv1.NodeChange
	if err := record.Unmarshal(r, &change, depth); err != nil {
		return nil, err
	}
	if removal := change.GetRemoval(); removal != nil && !removal.GetTime().IsValid() {
		return nil, errors.New("the removal has no valid time")
	}
	return &change, cmp.Or(CheckName("backend", change.GetNode().GetBackend()), CheckName("hostname", change.GetNode().GetHostname()))
}

// DecodeTaskChange reads and checks a record of task-changes.
func DecodeTaskChange(r *kgo.Record) (*musterv1.TaskChange, error) {
	var change musterv1.TaskChange
	if err := record.Unmarshal(r, &change, record.Whole); err != nil {
		return nil, err
	}
	task := change.GetTask()
	for _, t := range []*timestamppb.Timestamp{task.GetPlacedAt(), task.GetStartedAt(), task.GetFinishedAt()} {
		if t != nil && !t.IsValid() {
			return nil, errors.New("the task's start or finish is not a valid time")
		}
	}
	return &change, cmp.Or(CheckName("backend", task.GetBackend()), CheckName("task_uuid", task.GetTaskUuid()))
}

// HoldsSince is when a task began to hold what it requests, or nil if it never has.
func HoldsSince(task *musterv1.Task) *timestamppb.Timestamp {
	return cmp.Or(task.GetPlacedAt(), task.GetStartedAt())
}

// A Removal is a node's removal, as node-state announced it.
type Removal struct {
	record.NodeKey
	Time   time.Time
	Reason string
}

// KeyOf is the node that a change is about.
func KeyOf(change *musterv1.NodeChange) record.NodeKey {
	return record.NodeKey{Backend: change.GetNode().GetBackend(), Hostname: change.GetNode().GetHostname()}
}

// Removals picks the removals out of node-changes. They count whatever their revision: a removal
// stays true when the node has changed since.
func Removals(changes []*musterv1.NodeChange) []Removal {
	var removals []Removal
	for _, change := range changes {
		if r := change.GetRemoval(); r != nil {
			removals = append(removals, Removal{KeyOf(change), r.GetTime().AsTime().Truncate(time.Microsecond), r.GetReason()})
		}
	}
	return removals
}

// KeyOfRef is the node that a reference names.
func KeyOfRef(ref *musterv1.NodeRef) record.NodeKey {
	return record.NodeKey{Backend: ref.GetBackend(), Hostname: ref.GetHostname()}
}

// RefOf is the reverse of KeyOfRef.
func RefOf(key record.NodeKey) *musterv1.NodeRef {
	return &musterv1.NodeRef{Backend: key.Backend, Hostname: key.Hostname}
}
