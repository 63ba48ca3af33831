package store

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/nodestate/internal/rule"
	"example.com/muster/services/registry"
)

// abridgeBytes keeps a node-change within Kafka's default limit in either encoding. If Kafka
// refused a removal's record, the node's tasks would never be failed.
const abridgeBytes = 256 << 10

func publish(tx *outbox.Tx, c numberedChange) error {
	key := c.String()
	state := &musterv1.NodeState{
		Backend: c.Backend, Hostname: c.Hostname,
		Exists: c.Exists(), Available: c.Exists() && c.Description.Available,
		ReportedAt: times.ToProto(c.Reported.Time), Removal: removalProto(c.EndedBy), Cordon: cordonProto(c.Cordon),
	}
	change := &musterv1.NodeChange{Revision: c.revision, Kind: c.Kind, Node: state, Removal: removalProto(c.Removal)}
	change.Episodes = xslices.Map(c.Episodes, timeline.Episode.Proto)
	switch c.Kind {
	case rule.Removed:
		change.Id = fleet.ChangeID(key, c.Kind, c.Time.UnixMicro())
	case rule.Cordoned, rule.Draining, rule.Uncordoned:
		change.Kind, change.CordonChangedAt = rule.Changed, timestamppb.New(c.Time)
		change.Id = fleet.ChangeID(key, c.Kind, c.revision)
	case rule.Snapshot:
		change.Id = fleet.ChangeID(key, c.Kind, c.revision)
	default:
		change.Id = fleet.ChangeID(key, c.Time.UnixMicro(), string(c.Description.Digest[:]))
	}

	d := detailsOf(c.Description)
	stored := c.Description.JSON
	if stored == nil {
		var err error
		if stored, err = d.Encode(); err != nil {
			return err
		}
	}
	if change.Abridged = len(stored) > abridgeBytes; !change.GetAbridged() {
		state.Conditions, state.ConditionDetails, state.Taints = d.Conditions, d.ConditionDetails, d.Taints
		state.ProviderId, state.ScalingDown, state.InvalidQuantities = d.ProviderID, d.ScalingDown, d.InvalidQuantities
		state.Labels, state.Allocatable, state.Capacity = d.Labels, d.Allocatable, d.Capacity
	} else if !c.Description.Unready {
		// Readers tell a dead node from a cordoned one by this.
		state.Conditions = []string{"Ready"}
	}
	return tx.Publish(registry.NodeChangesTopic, key, change)
}

func removalProto(r *rule.Removal) *musterv1.Removal {
	if r == nil {
		return nil
	}
	return &musterv1.Removal{Time: timestamppb.New(r.Time), Reason: r.Reason}
}
