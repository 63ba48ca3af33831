package capacity

import (
	"fmt"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
)

// gpuStates holds the fields of musterv1.GPUStates.
type gpuStates struct {
	installed, requested, free, cordoned, unavailable, unknown, offline resources.GPUCount
}

// add divides a node's GPUs as the reports do.
func (s *gpuStates) add(n *Node) {
	installed := n.layout.Allocatable + n.layout.Withheld()
	s.installed += installed
	if n.State == fleet.NodeStale {
		s.offline += installed
		return
	}
	standing := timeline.Standing{
		Installed:   installed,
		Allocatable: n.layout.Allocatable,
		Unready:     n.State == fleet.NodeUnavailable && !n.Ready,
		Available:   n.State == fleet.NodeAvailable,
		Cordoned:    n.State == fleet.NodeCordoned,
		Requested:   n.requestedGPUs,
		UsageKnown:  n.gpusKnown,
	}
	for _, share := range standing.Divide() {
		switch share.State {
		case timeline.Requested:
			s.requested += share.GPUs
		case timeline.Idle:
			s.free += share.GPUs
		case timeline.Cordoned:
			s.cordoned += share.GPUs
		case timeline.Unavailable:
			s.unavailable += share.GPUs
		default:
			s.unknown += share.GPUs
		}
	}
}

func (s *gpuStates) proto() *musterv1.GPUStates {
	return &musterv1.GPUStates{
		Installed:   s.installed.InUnits(),
		Requested:   s.requested.InUnits(),
		Free:        s.free.InUnits(),
		Cordoned:    s.cordoned.InUnits(),
		Unavailable: s.unavailable.InUnits(),
		Unknown:     s.unknown.InUnits(),
		Offline:     s.offline.InUnits(),
	}
}

// HasGPUs returns a test of whether a node adds to one of the figures of musterv1.GPUStates.
func HasGPUs(figure string) (func(*Node) bool, error) {
	var s gpuStates
	count := map[string]*resources.GPUCount{
		"installed": &s.installed, "requested": &s.requested, "free": &s.free, "cordoned": &s.cordoned,
		"unavailable": &s.unavailable, "unknown": &s.unknown, "offline": &s.offline,
	}[figure]
	if count == nil {
		return nil, fmt.Errorf("gpus %.64q is unknown; use installed, requested, free, cordoned, unavailable, unknown or offline", figure)
	}
	return func(n *Node) bool {
		s = gpuStates{}
		s.add(n)
		return *count > 0
	}, nil
}
