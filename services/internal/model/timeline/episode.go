package timeline

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
)

// Kinds of episode. The first three are the ways in which a node leaves.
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
var Pressures = []string{"DiskPressure", "MemoryPressure", "PIDPressure"}

// An Episode is a stretch of time in which a node was away or in trouble, however many reports tell
// of it. NodeEpisode explains the fields. The JSON names are a stored format.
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

// An EpisodeKey names an episode among its node's.
type EpisodeKey struct {
	Condition string
	BeganAt   int64
}

// Key names the episode.
func (e Episode) Key() EpisodeKey { return EpisodeKey{e.Condition, e.BeganAt.UnixMicro()} }

// ChangedEpisodes lists what a reader who knows one list of episodes needs, to know another.
func ChangedEpisodes(known, now []Episode) (news []Episode) {
	unseen := make(map[EpisodeKey]Episode, len(known))
	for _, e := range known {
		unseen[e.Key()] = e
	}
	for _, e := range now {
		if unseen[e.Key()] != e {
			news = append(news, e)
		}
		delete(unseen, e.Key())
	}
	for _, e := range known {
		if _, gone := unseen[e.Key()]; gone {
			e.Withdrawn = true
			news = append(news, e)
		}
	}
	return news
}

// Proto is the episode as node-changes carry it.
func (e Episode) Proto() *musterv1.NodeEpisode {
	p := &musterv1.NodeEpisode{
		Kind: e.Kind, Event: e.Event, Condition: e.Condition, RecoveredAt: times.ToProto(e.RecoveredAt), Withdrawn: e.Withdrawn,
		BeganAt: times.ToProto(e.BeganAt), EndedAt: times.ToProto(e.EndedAt),
		DownAt: times.ToProto(e.DownAt), ReadyAt: times.ToProto(e.ReadyAt),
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
		Kind: p.GetKind(), Event: p.GetEvent(), Condition: p.GetCondition(), RecoveredAt: at(p.GetRecoveredAt()), Withdrawn: p.GetWithdrawn(),
		BeganAt: at(p.GetBeganAt()), EndedAt: at(p.GetEndedAt()), DownAt: at(p.GetDownAt()), ReadyAt: at(p.GetReadyAt()),
		RemovedAt: at(p.GetRemoval().GetTime()), Removal: p.GetRemoval().GetReason(), Grace: p.GetGrace().AsDuration(),
	}
}
