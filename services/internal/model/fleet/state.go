package fleet

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A NodeState says in one word whether a node can take work.
type NodeState string

// The states of a node.
const (
	NodeAvailable   NodeState = "available"
	NodeCordoned    NodeState = "cordoned"
	NodeUnavailable NodeState = "unavailable"
	// NodeStale is for a node whose backend is offline, so that its last report may no longer hold.
	NodeStale   NodeState = "stale"
	NodeRemoved NodeState = "removed"
)

// NodeStates lists them all, and PresentStates those of a node that exists.
var (
	PresentStates = []NodeState{NodeAvailable, NodeCordoned, NodeUnavailable, NodeStale}
	NodeStates    = slices.Concat(PresentStates, []NodeState{NodeRemoved})
)

// ReadyCondition is among the conditions of a node whose kubelet is working.
const ReadyCondition = string(corev1.NodeReady)

// A NodeStatus is all that a node's state depends on.
type NodeStatus struct {
	Removed        bool
	BackendOffline bool
	// Available is what the agent reported, by the backend's condition rules.
	Available bool
	// Unready is for a node that may be dead. See IsUnready.
	Unready bool
	// Cordoned is set by a cordon in Kubernetes or in Muster.
	Cordoned bool
}

// State is the one rule for a node's state. The view nodestate.v1_nodes repeats it in SQL, and
// node-state's tests compare the two.
func (s NodeStatus) State() NodeState {
	switch {
	case s.Removed:
		return NodeRemoved
	case s.BackendOffline:
		return NodeStale
	case s.Unready:
		// A cordon must not hide that a node is broken.
		return NodeUnavailable
	case s.Cordoned:
		return NodeCordoned
	case !s.Available:
		return NodeUnavailable
	}
	return NodeAvailable
}

// IsUnready tells a node that may be dead from one that is unavailable but still Ready, as a cordoned one is.
func IsUnready(available bool, conditions []string) bool {
	return !available && !slices.Contains(conditions, ReadyCondition)
}
