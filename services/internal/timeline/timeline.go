// Package timeline describes a node's past, which node-state keeps and the reports are drawn from.
// It knows nothing of Kafka or SQL.
package timeline

import (
	"time"

	"example.com/muster/services/internal/quantity"
	"example.com/muster/services/internal/report"
)

// MilliGPUs counts thousandths of a GPU.
type MilliGPUs int64

// mostGPUs keeps every sum over a fleet within 64 bits.
const mostGPUs = 1_000_000

// GPUsIn counts the whole GPUs among resources. Slices of one are other resources, and are left out.
func GPUsIn(resources map[string]string) (gpus MilliGPUs, readable bool) {
	for _, name := range []string{"nvidia.com/gpu", "amd.com/gpu"} {
		if text, listed := resources[name]; listed {
			q, ok := quantity.Parse(text)
			if !ok || q.CmpInt64(mostGPUs) > 0 {
				return 0, false
			}
			gpus += MilliGPUs(q.MilliValue())
		}
	}
	return gpus, true
}

// Facts are the part of a node's report that matters later, or else its removal.
type Facts struct {
	// Removal is the reason. If it is set, nothing else is.
	Removal     string    `json:"removal,omitempty"`
	Available   bool      `json:"available,omitempty"`
	Unready     bool      `json:"unready,omitempty"`
	Cordoned    bool      `json:"cordoned,omitempty"`
	ScalingDown bool      `json:"scaling_down,omitempty"`
	Model       string    `json:"model,omitempty"`
	Capacity    MilliGPUs `json:"capacity,omitempty"`
	Allocatable MilliGPUs `json:"allocatable,omitempty"`
	// Unreadable says that Allocatable is not known.
	Unreadable bool `json:"unreadable,omitempty"`
	// Sliced says that some GPUs are offered as MIG slices.
	Sliced bool `json:"sliced,omitempty"`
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

// A Fault is why a node is down.
type Fault int

// The faults.
const (
	NoFault Fault = iota
	Removed
	NotReady
	LostGPUs
)

// A State is a phase seen in the light of those before it.
type State struct {
	Phase
	// Installed is the most GPUs that the node has shown since it joined, because a GPU that dies
	// may leave the capacity too. Slicing them, or changing their model, starts the count again.
	Installed MilliGPUs
	// RemovedAt is the latest removal so far, or zero.
	RemovedAt time.Time
	Fault     Fault
	// Up is for a node in service: one that has become ready, has no fault and is not being scaled down.
	Up bool
}

// Resolve gives the state in each of a node's phases.
func Resolve(phases []Phase) []State {
	var (
		states = make([]State, len(phases))
		before State
		life   life
	)
	for i, phase := range phases {
		if phase.Removal != "" {
			states[i] = life.end(phase, before)
		} else {
			states[i] = life.next(phase, before)
		}
		before = states[i]
	}
	return states
}

// A life is what a node has shown since it last joined.
type life struct {
	wasReady           bool
	model              string
	installed, offered MilliGPUs
}

func (l *life) end(phase Phase, before State) State {
	*l = life{}
	state := State{Phase: phase, RemovedAt: phase.At}
	if phase.Removal != report.RemovedByRetiring && (before.Up || before.Fault != NoFault) {
		state.Fault = Removed
	}
	return state
}

func (l *life) next(phase Phase, before State) State {
	if phase.Sliced || (phase.Model != "" && l.model != "" && phase.Model != l.model) {
		l.installed, l.offered = 0, 0
	}
	if phase.Model != "" {
		l.model = phase.Model
	}
	l.wasReady = l.wasReady || !phase.Unready
	l.offered = max(l.offered, phase.Allocatable)
	l.installed = max(l.installed, phase.Capacity, phase.Allocatable)

	state := State{Phase: phase, Installed: l.installed, RemovedAt: before.RemovedAt}
	// Lost GPUs take their label with them.
	state.Model = l.model
	switch {
	case phase.ScalingDown:
	case phase.Unready && (l.wasReady || before.Fault != NoFault):
		state.Fault = NotReady
	case phase.Unready:
	case phase.Allocatable < l.offered && (!phase.Unreadable || before.Fault == LostGPUs):
		state.Fault = LostGPUs
	default:
		state.Up = true
	}
	return state
}
