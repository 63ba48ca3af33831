package capacity

import (
	"maps"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

// Sum adds nodes up by group, and in all.
func Sum(nodes []Node, g Grouping) *musterv1.GetCapacityResponse {
	total := newTally()
	groups := map[groupKey]*tally{}
	grouped := g.backend || g.pool || g.gpuModel
	for i := range nodes {
		n := &nodes[i]
		total.add(n)
		if !grouped {
			continue
		}
		for _, key := range g.keysOf(n) {
			if groups[key] == nil {
				groups[key] = newTally()
			}
			groups[key].add(n)
		}
	}
	resp := &musterv1.GetCapacityResponse{Total: total.capacity(groupKey{})}
	for _, key := range slices.SortedFunc(maps.Keys(groups), groupKey.compare) {
		resp.Groups = append(resp.Groups, groups[key].capacity(key))
	}
	return resp
}

// A part is one of the fields of musterv1.Amounts.
type part int

const (
	allocatable part = iota
	workflow
	other
	free
	unknown
	cordoned
	unavailable
	stale
	requested
	partCount
)

// sums holds the parts of one resource. They are floats, since a fleet's bytes can overflow 64 bits.
type sums [partCount]float64

type tally struct {
	nodes     *musterv1.NodeCounts
	resources map[string]*sums
	// withheld counts among the GPUs, but not among the resources, which are as reported.
	withheld sums
}

func newTally() *tally { return &tally{nodes: &musterv1.NodeCounts{}, resources: map[string]*sums{}} }

func (t *tally) of(resource string) *sums {
	s := t.resources[resource]
	if s == nil {
		s = &sums{}
		t.resources[resource] = s
	}
	return s
}

func (t *tally) add(n *Node) {
	t.nodes.Total++
	// All of a resource goes to one part, unless its node is available and its usage is known.
	undivided := unknown
	withheldPart := unavailable
	switch n.State {
	case fleet.NodeCordoned:
		t.nodes.Cordoned++
		undivided = cordoned
	case fleet.NodeUnavailable:
		t.nodes.Unavailable++
		undivided = unavailable
	case fleet.NodeStale:
		t.nodes.Stale++
		undivided = stale
		withheldPart = stale
	default:
		t.nodes.Available++
	}
	t.withheld[allocatable] += float64(n.withheldGPUs)
	t.withheld[withheldPart] += float64(n.withheldGPUs)
	t.addAllocatable(n, undivided)
	t.addUsage(n)
	if n.allocatable.hasInvalid() || n.usage.hasInvalid() || n.nonWorkflow.hasInvalid() {
		t.nodes.WithInvalidQuantities++
	}
}

func (t *tally) addAllocatable(n *Node, undivided part) {
	for _, have := range n.allocatable {
		if have.invalid {
			continue
		}
		s := t.of(have.resource)
		s[allocatable] += float64(have.value)
		used, known := n.used(have.resource)
		if n.State != fleet.NodeAvailable || !known {
			s[undivided] += float64(have.value)
			continue
		}
		// One node's excess must not take away from what another has free.
		used = min(used, have.value)
		nonWorkflow, _ := n.nonWorkflow.of(have.resource)
		byOthers := min(nonWorkflow.value, used)
		s[workflow] += float64(used - byOthers)
		s[other] += float64(byOthers)
		s[free] += float64(have.value - used)
	}
}

func (t *tally) addUsage(n *Node) {
	overcommitted := false
	for _, used := range n.usage {
		if used.value == 0 {
			continue
		}
		t.of(used.resource)[requested] += float64(used.value)
		have, _ := n.allocatable.of(used.resource)
		if !have.invalid && used.value > have.value {
			overcommitted = true
		}
	}
	if overcommitted {
		t.nodes.Overcommitted++
	}
	if !n.usageKnown {
		t.nodes.UsageUnknown++
	}
}

func (t *tally) capacity(key groupKey) *musterv1.Capacity {
	gpus := t.withheld
	byResource := map[string]*musterv1.Amounts{}
	for resource, s := range t.resources {
		byResource[resource] = s.inUnits(resource)
		if resources.IsGPU(resource) {
			for p := range gpus {
				gpus[p] += s[p]
			}
		}
	}
	return &musterv1.Capacity{
		Backend:   key.backend,
		Pool:      key.pool,
		Platform:  key.platform,
		GpuModel:  key.gpuModel,
		Nodes:     t.nodes,
		Resources: byResource,
		// Every make of GPU is counted in the same units.
		Gpus: gpus.inUnits(resources.NvidiaGPU),
	}
}

func (s *sums) inUnits(resource string) *musterv1.Amounts {
	units := func(p part) float64 { return resources.InUnits(resource, s[p]) }
	return &musterv1.Amounts{
		Allocatable: units(allocatable),
		Workflow:    units(workflow),
		Other:       units(other),
		Free:        units(free),
		Unknown:     units(unknown),
		Cordoned:    units(cordoned),
		Unavailable: units(unavailable),
		Stale:       units(stale),
		Requested:   units(requested),
	}
}
