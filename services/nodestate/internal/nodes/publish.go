package nodes

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/nodestate/internal/nodes/rule"
	"example.com/muster/services/registry"
)

// abridgeBytes is the size of details above which a node-change leaves them out, so that it is within
// Kafka's default limit in either encoding. If Kafka refused a removal's record, the node's tasks
// would never be failed.
const abridgeBytes = 256 << 10

// publish queues a change's record for node-changes.
func publish(tx *outbox.Tx, c numberedChange) error {
	key := c.String()
	state := &musterv1.NodeState{
		Backend:    c.Backend,
		Hostname:   c.Hostname,
		Exists:     c.Exists(),
		Available:  c.Exists() && c.Description.Available,
		ReportedAt: times.ToProto(c.Reported.Time),
		Removal:    removalProto(c.EndedBy),
		Cordon:     cordonProto(c.Cordon),
	}
	change := &musterv1.NodeChange{
		Id:       changeID(key, c),
		Revision: c.revision,
		Kind:     string(c.Kind),
		Node:     state,
		Removal:  removalProto(c.Removal),
		Episodes: xslices.Map(c.Episodes, timeline.Episode.Proto),

		EpisodesSince: times.ToProto(c.EpisodesSince),
	}
	if c.Removal != nil {
		tx.Routine = false // The node's tasks fail only once task-failure has this.
	}
	if c.Command != nil {
		change.Kind = string(fleet.Changed)
		change.CordonChangedAt = timestamppb.New(c.Time)
	}

	details := detailsOf(c.Description)
	encoded := c.Description.JSON
	if encoded == nil {
		var err error
		encoded, err = details.Encode()
		if err != nil {
			return err
		}
	}
	if gpus := c.Description.CountGPUs(); gpus.Allocatable > 0 {
		change.GpuDivision = new(string(gpus.Division))
	}
	change.Abridged = len(encoded) > abridgeBytes
	if !change.GetAbridged() {
		details.CopyTo(state)
	} else if !c.Description.Unready {
		// Readers need this condition to tell a cordoned node from a dead one. See fleet.IsUnready.
		state.Conditions = []string{fleet.ReadyCondition}
	}
	return tx.Publish(registry.NodeChangesTopic, key, change)
}

// changeID derives a record's id. A change that reports caused gets the same id if they are read again.
func changeID(key string, c numberedChange) string {
	switch c.Kind {
	case fleet.Removed:
		return fleet.ChangeID(key, c.Kind, c.Time.UnixMicro())
	case fleet.Snapshot, fleet.Cordoned, fleet.Draining, fleet.Uncordoned:
		return fleet.ChangeID(key, c.Kind, c.revision)
	default:
		return fleet.ChangeID(key, c.Time.UnixMicro(), string(c.Description.Digest[:]))
	}
}

func removalProto(r *rule.Removal) *musterv1.Removal {
	if r == nil {
		return nil
	}
	return &musterv1.Removal{Time: timestamppb.New(r.Time), Reason: r.Reason}
}

func cordonProto(c *rule.Cordon) *musterv1.Cordon {
	if c == nil {
		return nil
	}
	return &musterv1.Cordon{Time: timestamppb.New(c.Time), By: c.By, Reason: c.Reason, Drain: c.Drain}
}
