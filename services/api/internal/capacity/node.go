// Package capacity works out what nodes have free: in sums, for a shape of task, and as a map.
package capacity

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/resources"
)

// The states of a node that exists.
const (
	Available   = "available"
	Cordoned    = "cordoned"
	Unavailable = "unavailable"
	Stale       = "stale"
)

// wholeGPUs are the resources that count as GPUs. Slices of one do not.
var wholeGPUs = []string{"nvidia.com/gpu", "amd.com/gpu"}

// A Node is as much of one as capacity depends on.
type Node struct {
	Backend, Hostname, State, GPUModel string
	Pools                              []*musterv1.PoolPlatform
	// Tainted says that a taint keeps away the task that is being fitted.
	Tainted                                   bool
	UsageKnown                                bool
	Capacity, Allocatable, Usage, NonWorkflow Resources
}

// Resources holds amounts in thousandths, which a float64 adds and divides exactly up to 9 TB.
type Resources []amount

type amount struct {
	name string
	// milli is NaN for an invalid quantity.
	milli float64
}

// of is zero for a resource that is not listed.
func (r Resources) of(name string) (milli float64, listed bool) {
	for _, a := range r {
		if a.name == name {
			return a.milli, true
		}
	}
	return 0, false
}

func (r Resources) hasInvalid() bool {
	return slices.ContainsFunc(r, func(a amount) bool { return math.IsNaN(a.milli) })
}

// used is what pods request of a resource, if that is known.
func (n *Node) used(name string) (milli float64, known bool) {
	milli, _ = n.Usage.of(name)
	return milli, n.UsageKnown && !math.IsNaN(milli)
}

// withheld is the GPUs that the node has but does not offer, as when its device plugin finds them unhealthy.
func (n *Node) withheld() (milli float64) {
	for _, name := range wholeGPUs {
		installed, _ := n.Capacity.of(name)
		if offered, _ := n.Allocatable.of(name); installed > offered {
			milli += installed - offered
		}
	}
	return milli
}

func milliOf(text string) float64 {
	q, ok := resources.Parse(text)
	switch {
	case !ok:
		return math.NaN()
	case q.CmpInt64(resource.MaxMilliValue) > 0:
		return q.AsApproximateFloat64() * 1000
	}
	return float64(q.MilliValue())
}

// A Parser reads the quantities of many nodes, most of which are alike.
type Parser map[string]Resources

// Parse reads a JSON object of resource names and quantities.
func (p Parser) Parse(object []byte) (Resources, error) {
	if known, ok := p[string(object)]; ok || object == nil {
		return known, nil
	}
	var quantities map[string]string
	if err := json.Unmarshal(object, &quantities); err != nil {
		return nil, err
	}
	parsed := make(Resources, 0, len(quantities))
	for name, text := range quantities {
		parsed = append(parsed, amount{name, milliOf(text)})
	}
	p[string(object)] = parsed
	return parsed, nil
}

// Map lays out nodes that are in order of backend and hostname.
func Map(nodes []Node) (maps []*musterv1.NodeMap) {
	for len(nodes) > 0 {
		m := &musterv1.NodeMap{Backend: nodes[0].Backend}
		var states []byte
		for ; len(nodes) > 0 && nodes[0].Backend == m.GetBackend(); nodes = nodes[1:] {
			gpus, used := nodes[0].gpus()
			states = append(states, nodes[0].State[0])
			m.Hostnames, m.Gpus, m.GpusUsed = append(m.Hostnames, nodes[0].Hostname), append(m.Gpus, gpus), append(m.GpusUsed, used)
		}
		m.States = string(states)
		maps = append(maps, m)
	}
	return maps
}

// gpus gives -1 for use that is unknown.
func (n *Node) gpus() (allocatable, used int32) {
	var have, taken float64
	known := true
	for _, name := range wholeGPUs {
		if milli, _ := n.Allocatable.of(name); !math.IsNaN(milli) {
			have += milli
		}
		milli, ok := n.used(name)
		taken, known = taken+milli, known && ok
	}
	if !known {
		taken = -1000
	}
	return int32(min(have/1000, math.MaxInt32)), int32(min(math.Ceil(taken/1000), math.MaxInt32))
}

// Compare orders nodes by backend, then hostname.
func Compare(n, other Node) int {
	return cmp.Or(cmp.Compare(n.Backend, other.Backend), cmp.Compare(n.Hostname, other.Hostname))
}
