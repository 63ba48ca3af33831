package timeline

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
)

// Kinds of episode. The first three are departures: the ways in which a node leaves service.
const (
	Planned  = "planned"
	Spot     = "spot"
	Fault    = "fault"
	Pressure = "pressure"
)

// How an episode begins.
const (
	NodeNotReady  = "node_not_ready"
	NodeRemoved   = "node_removed"
	NodeRebooted  = "node_rebooted"
	NodeLostGPUs  = "node_lost_gpus"
	NodeReclaimed = "node_reclaimed"
	NodePressure  = "node_pressure"
)

// Pressures are the conditions under which a kubelet evicts pods.
var Pressures = []string{string(corev1.NodeDiskPressure), string(corev1.NodeMemoryPressure), string(corev1.NodePIDPressure)}

// An Episode is a stretch of time in which a node was away or in trouble, however many reports tell
// of it. The proto message NodeEpisode explains the fields. The JSON names are a stored format.
type Episode struct {
	Kind        string        `json:"kind"`
	Event       string        `json:"event"`
	Condition   string        `json:"condition,omitempty"`
	BeganAt     time.Time     `json:"began_at"`
	EndedAt     time.Time     `json:"ended_at,omitzero"`
	RecoveredAt time.Time     `json:"recovered_at,omitzero"`
	DownAt      time.Time     `json:"down_at,omitzero"`
	ReadyAt     time.Time     `json:"ready_at,omitzero"`
	RemovedAt   time.Time     `json:"removed_at,omitzero"`
	Removal     string        `json:"removal,omitempty"`
	Grace       time.Duration `json:"grace,omitempty"`
	Withdrawn   bool          `json:"withdrawn,omitempty"`
}

// An EpisodeKey tells an episode from the others of its node.
type EpisodeKey struct {
	Condition string
	// BeganAt is in microseconds since 1970.
	BeganAt int64
}

// Key returns the episode's key, which stays the same when its other fields change.
func (e Episode) Key() EpisodeKey {
	return EpisodeKey{Condition: e.Condition, BeganAt: e.BeganAt.UnixMicro()}
}

// ChangedEpisodes returns the updates that turn one list of episodes into another: the episodes that
// are new or differ, and then those that are gone, marked as withdrawn.
func ChangedEpisodes(before, after []Episode) (updates []Episode) {
	unmatched := make(map[EpisodeKey]Episode, len(before))
	for _, e := range before {
		unmatched[e.Key()] = e
	}
	for _, e := range after {
		if unmatched[e.Key()] != e {
			updates = append(updates, e)
		}
		delete(unmatched, e.Key())
	}
	for _, e := range before {
		if _, gone := unmatched[e.Key()]; gone {
			e.Withdrawn = true
			updates = append(updates, e)
		}
	}
	return updates
}

// Proto is the episode as node-changes carry it.
func (e Episode) Proto() *musterv1.NodeEpisode {
	p := &musterv1.NodeEpisode{
		Kind:        e.Kind,
		Event:       e.Event,
		Condition:   e.Condition,
		BeganAt:     times.ToProto(e.BeganAt),
		EndedAt:     times.ToProto(e.EndedAt),
		RecoveredAt: times.ToProto(e.RecoveredAt),
		DownAt:      times.ToProto(e.DownAt),
		ReadyAt:     times.ToProto(e.ReadyAt),
		Withdrawn:   e.Withdrawn,
	}
	if e.Removal != "" {
		p.Removal = &musterv1.Removal{Time: times.ToProto(e.RemovedAt), Reason: e.Removal}
	}
	if e.Grace > 0 {
		p.Grace = durationpb.New(e.Grace)
	}
	return p
}

// EpisodeOf is the reverse of Proto.
func EpisodeOf(p *musterv1.NodeEpisode) Episode {
	at := func(t *timestamppb.Timestamp) time.Time {
		if !t.IsValid() {
			return time.Time{}
		}
		return t.AsTime().Truncate(time.Microsecond)
	}
	return Episode{
		Kind:        p.GetKind(),
		Event:       p.GetEvent(),
		Condition:   p.GetCondition(),
		BeganAt:     at(p.GetBeganAt()),
		EndedAt:     at(p.GetEndedAt()),
		RecoveredAt: at(p.GetRecoveredAt()),
		DownAt:      at(p.GetDownAt()),
		ReadyAt:     at(p.GetReadyAt()),
		RemovedAt:   at(p.GetRemoval().GetTime()),
		Removal:     p.GetRemoval().GetReason(),
		Grace:       p.GetGrace().AsDuration(),
		Withdrawn:   p.GetWithdrawn(),
	}
}
