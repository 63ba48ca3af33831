// Package timeline describes a node's past, which node-state keeps, and from which the reports and
// incidents are drawn. It knows nothing of Kafka or SQL.
package timeline

import (
	"cmp"
	"time"

	"example.com/muster/services/internal/model/resources"
)

// Facts are the part of a node's report that matters later, or else its removal.
type Facts struct {
	// Removal is the reason. If it is set, nothing else is.
	Removal     string              `json:"removal,omitempty"`
	Available   bool                `json:"available,omitempty"`
	Unready     bool                `json:"unready,omitempty"`
	Cordoned    bool                `json:"cordoned,omitempty"`
	ScalingDown bool                `json:"scaling_down,omitempty"`
	Model       string              `json:"model,omitempty"`
	Capacity    resources.MilliGPUs `json:"capacity,omitempty"`
	Allocatable resources.MilliGPUs `json:"allocatable,omitempty"`
	// Unreadable says that Allocatable is not known.
	Unreadable bool `json:"unreadable,omitempty"`
	// Sliced says that some GPUs are offered as MIG slices.
	Sliced bool   `json:"sliced,omitempty"`
	BootID string `json:"boot_id,omitempty"`
	// Closed is for a node that is unavailable with no sign of why, which is how a cordon looks without its taint.
	Closed bool `json:"closed,omitempty"`
	// Pressures are those of the kubelet's pressure conditions that are True, joined by commas.
	Pressures string `json:"pressures,omitempty"`
	// These two are set only for a spot node. The first is its cloud's notice.
	Reclaimed    bool `json:"reclaimed,omitempty"`
	ShuttingDown bool `json:"shutting_down,omitempty"`
}

// A Phase lasts until the next one.
type Phase struct {
	At time.Time `json:"at"`
	Facts
}

// A Cordon is the moment at which a cordon was set or lifted in Muster.
type Cordon struct {
	At time.Time `json:"at"`
	On bool      `json:"on,omitempty"`
}

// A Past holds each list in time order.
type Past struct {
	Phases  []Phase  `json:"phases,omitempty"`
	Cordons []Cordon `json:"cordons,omitempty"`
}

// A State is a phase seen in the light of those before it.
type State struct {
	Phase
	// Installed is the most GPUs that the node has shown since it joined, because a GPU that dies
	// may leave the capacity too.
	Installed resources.MilliGPUs
	// RemovedAt is the latest removal so far, or zero.
	RemovedAt time.Time
}

// Resolve gives the state in each of a node's phases.
func Resolve(phases []Phase) []State {
	var (
		states = make([]State, len(phases))
		state  State
	)
	for i, phase := range phases {
		if phase.Removal != "" {
			state = State{Phase: phase, RemovedAt: phase.At}
		} else {
			if phase.recounts(state.Model) {
				state.Installed = 0
			}
			// Lost GPUs take their label with them.
			phase.Model = cmp.Or(phase.Model, state.Model)
			state.Phase, state.Installed = phase, max(state.Installed, phase.Capacity, phase.Allocatable)
		}
		states[i] = state
	}
	return states
}

// recounts says whether the node's earlier GPUs no longer count, as they have been sliced or replaced.
func (f Facts) recounts(earlierModel string) bool {
	return f.Sliced || (f.Model != "" && earlierModel != "" && f.Model != earlierModel)
}
