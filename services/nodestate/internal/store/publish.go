package store

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/kafka"
	"example.com/muster/services/internal/outbox"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/nodestate/internal/rule"
)

// abridgeBytes keeps a node-change within Kafka's default limit in either encoding. If Kafka
// refused a removal's record, the node's tasks would never be failed.
const abridgeBytes = 256 << 10

func publish(tx *outbox.Tx, c numberedChange) error {
	key := c.String()
	state := &musterv1.NodeState{
		Backend: c.Backend, Hostname: c.Hostname,
		Exists: c.Exists(), Available: c.Exists() && c.Description.Available,
		ReportedAt: record.Timestamp(c.Reported.Time), Removal: removalProto(c.EndedBy), Cordon: cordonProto(c.Cordon),
	}
	change := &musterv1.NodeChange{Revision: c.revision, Kind: c.Kind, Node: state, Removal: removalProto(c.Removal)}
	switch c.Kind {
	case rule.Removed:
		change.Id = record.ChangeID(key, c.Kind, c.Time.UnixMicro())
	case rule.Cordoned, rule.Draining, rule.Uncordoned:
		change.Kind, change.CordonChangedAt = rule.Changed, timestamppb.New(c.Time)
		change.Id = record.ChangeID(key, c.Kind, c.revision)
	case rule.Snapshot:
		change.Id = record.ChangeID(key, c.Kind, c.revision)
	default:
		change.Id = record.ChangeID(key, c.Time.UnixMicro(), string(c.Description.Digest[:]))
	}

	d := detailsOf(c.Description)
	described := &musterv1.NodeState{
		Conditions: d.Conditions, Labels: d.Labels, Taints: d.Taints, Allocatable: d.Allocatable, Capacity: d.Capacity,
		ConditionDetails: d.ConditionDetails, ProviderId: d.ProviderID, ScalingDown: d.ScalingDown, InvalidQuantities: d.InvalidQuantities,
	}
	size := len(c.Description.JSON)
	if size == 0 {
		size = proto.Size(described)
	}
	if size > abridgeBytes {
		change.Abridged = true
		if !c.Description.Unready {
			// Readers tell a dead node from a cordoned one by this.
			state.Conditions = []string{"Ready"}
		}
	} else {
		proto.Merge(described, state)
		change.Node = described
	}
	return tx.Publish(kafka.NodeChanges, key, change)
}

func removalProto(r *rule.Removal) *musterv1.Removal {
	if r == nil {
		return nil
	}
	return &musterv1.Removal{Time: timestamppb.New(r.Time), Reason: r.Reason}
}
