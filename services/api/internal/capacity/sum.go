package capacity

import (
	"iter"
	"maps"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

// Sum adds nodes up by group, and in all.
func Sum(nodes iter.Seq[*Node], g Grouping) *musterv1.GetCapacityResponse {
	total := newTally()
	groups := map[groupKey]*tally{}
	grouped := g.backend || g.pool || g.gpuModel || len(g.Labels) > 0
	var keys []groupKey
	for n := range nodes {
		total.add(n)
		if !grouped {
			continue
		}
		keys = g.keysOf(n, keys[:0])
		for _, key := range keys {
			group := groups[key]
			if group == nil {
				group = newTally()
				groups[key] = group
			}
			group.add(n)
		}
	}
	resp := &musterv1.GetCapacityResponse{Total: total.capacity(groupKey{})}
	for _, key := range slices.SortedFunc(maps.Keys(groups), groupKey.compare) {
		group := groups[key].capacity(key)
		group.Labels = g.labelsOf(key)
		resp.Groups = append(resp.Groups, group)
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
	// first repeats the first few resources. Most fleets have no more, and hashing their names takes a fifth of a sum's time.
	first []namedSums
	// gpus are physical GPUs, in the steps of a resources.GPUCount. The resources are as reported.
	gpus   sums
	states gpuStates
}

type namedSums struct {
	resource string
	sums     *sums
}

func newTally() *tally { return &tally{nodes: &musterv1.NodeCounts{}, resources: map[string]*sums{}} }

func (t *tally) of(resource string) *sums {
	for _, named := range t.first {
		if named.resource == resource {
			return named.sums
		}
	}
	s := t.resources[resource]
	if s == nil {
		s = &sums{}
		t.resources[resource] = s
		if len(t.first) < 12 {
			t.first = append(t.first, namedSums{resource, s})
		}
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
	if n.Cordoned {
		t.nodes.WithCordon++
	}
	t.states.add(n)
	t.addGPUs(n, undivided, withheldPart)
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
		used, known := n.used(have.resource)
		if n.State != fleet.NodeAvailable || !known {
			t.of(have.resource).addTo(undivided, have.value)
			continue
		}
		nonWorkflow, _ := n.nonWorkflow.of(have.resource)
		t.of(have.resource).split(have.value, used, nonWorkflow.value)
	}
}

func (t *tally) addGPUs(n *Node, undivided, withheldPart part) {
	t.gpus.addTo(withheldPart, int64(n.layout.Withheld()))
	t.gpus[requested] += float64(n.requestedGPUs)
	if n.State != fleet.NodeAvailable || !n.gpusKnown {
		t.gpus.addTo(undivided, int64(n.layout.Allocatable))
		return
	}
	byOthers, _ := n.gpusIn(n.nonWorkflow)
	t.gpus.split(int64(n.layout.Allocatable), int64(n.requestedGPUs), int64(byOthers))
}

// addTo puts all that a node has in one part.
func (s *sums) addTo(p part, have int64) {
	s[allocatable] += float64(have)
	s[p] += float64(have)
}

// split divides what an available node has among its tasks, its other pods and what is free.
func (s *sums) split(have, used, byOthers int64) {
	// One node's excess must not take away from what another has free.
	used = min(used, have)
	byOthers = min(byOthers, used)
	s[allocatable] += float64(have)
	s[workflow] += float64(used - byOthers)
	s[other] += float64(byOthers)
	s[free] += float64(have - used)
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
	byResource := map[string]*musterv1.Amounts{}
	for resource, s := range t.resources {
		byResource[resource] = s.inUnits(func(sum float64) float64 { return resources.InUnits(resource, sum) })
	}
	return &musterv1.Capacity{
		Backend:   key.backend,
		Pool:      key.pool,
		Platform:  key.platform,
		GpuModel:  key.gpuModel,
		Nodes:     t.nodes,
		Resources: byResource,
		GpuStates: t.states.proto(),
		Gpus:      t.gpus.inUnits(func(sum float64) float64 { return sum / float64(resources.OneGPU) }),
	}
}

func (s *sums) inUnits(convert func(sum float64) float64) *musterv1.Amounts {
	units := func(p part) float64 { return convert(s[p]) }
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
