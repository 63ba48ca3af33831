package capacity

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
)

// A Grouping says what sums are kept apart.
type Grouping struct {
	backend, pool, platform, gpuModel bool
	// OnlyPool and OnlyPlatform, if set, leave out the groups of a node's other pools and platforms.
	OnlyPool, OnlyPlatform string
}

// GroupBy reads the names of a grouping.
func GroupBy(names []string) (g Grouping, err error) {
	for _, name := range names {
		switch name {
		case "backend":
			g.backend = true
		case "pool":
			g.pool = true
		case "platform":
			g.pool, g.platform = true, true
		case "gpu_model":
			g.gpuModel = true
		default:
			return g, fmt.Errorf("cannot group by %.64q; use backend, pool, platform or gpu_model", name)
		}
	}
	return g, nil
}

type groupKey struct{ backend, pool, platform, gpuModel string }

func (k groupKey) compare(other groupKey) int {
	return cmp.Or(cmp.Compare(k.backend, other.backend), cmp.Compare(k.pool, other.pool),
		cmp.Compare(k.platform, other.platform), cmp.Compare(k.gpuModel, other.gpuModel))
}

func (g Grouping) keysOf(n *Node) (keys []groupKey) {
	var key groupKey
	if g.backend {
		key.backend = n.Backend
	}
	if g.gpuModel {
		key.gpuModel = n.GPUModel
	}
	if !g.pool || len(n.Pools) == 0 {
		return []groupKey{key}
	}
	for _, p := range n.Pools {
		if key.pool = p.GetPool(); g.platform {
			key.platform = p.GetPlatform()
		}
		wanted := cmp.Or(g.OnlyPool, p.GetPool()) == p.GetPool() && cmp.Or(g.OnlyPlatform, p.GetPlatform()) == p.GetPlatform()
		if wanted && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Sum adds nodes up by group, and in all.
func Sum(nodes []Node, g Grouping) *musterv1.GetCapacityResponse {
	total, groups := newTally(), map[groupKey]*tally{}
	grouped := g.backend || g.pool || g.gpuModel
	for i := range nodes {
		n := &nodes[i]
		if total.add(n); !grouped {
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

// The parts into which a resource is divided.
const (
	allocatable = iota
	workflow
	other
	free
	unknown
	cordoned
	unavailable
	stale
	requested
	parts
)

type shares [parts]float64

type tally struct {
	nodes     *musterv1.NodeCounts
	resources map[string]*shares
	// withheld counts among the GPUs, but not among the resources, which are as reported.
	withheld shares
}

func newTally() *tally { return &tally{nodes: &musterv1.NodeCounts{}, resources: map[string]*shares{}} }

func (t *tally) of(name string) *shares {
	s := t.resources[name]
	if s == nil {
		s = &shares{}
		t.resources[name] = s
	}
	return s
}

func (t *tally) add(n *Node) {
	t.nodes.Total++
	// Where the whole of a node goes, unless it is available and its usage is known.
	whole := unknown
	switch n.State {
	case Cordoned:
		t.nodes.Cordoned, whole = t.nodes.GetCordoned()+1, cordoned
	case Unavailable:
		t.nodes.Unavailable, whole = t.nodes.GetUnavailable()+1, unavailable
	case Stale:
		t.nodes.Stale, whole = t.nodes.GetStale()+1, stale
	default:
		t.nodes.Available++
	}
	withheld := n.withheld()
	if t.withheld[allocatable] += withheld; n.State == Stale {
		t.withheld[stale] += withheld
	} else {
		t.withheld[unavailable] += withheld
	}
	for _, a := range n.Allocatable {
		if math.IsNaN(a.milli) {
			continue
		}
		s := t.of(a.name)
		s[allocatable] += a.milli
		used, known := n.used(a.name)
		if n.State != Available || !known {
			s[whole] += a.milli
			continue
		}
		// One node's excess must not take away from what another has free.
		used = min(used, a.milli)
		others, _ := n.NonWorkflow.of(a.name)
		if others = min(others, used); math.IsNaN(others) {
			others = 0
		}
		s[workflow] += used - others
		s[other] += others
		s[free] += a.milli - used
	}
	overcommitted := false
	for _, a := range n.Usage {
		if a.milli > 0 {
			t.of(a.name)[requested] += a.milli
			have, _ := n.Allocatable.of(a.name)
			overcommitted = overcommitted || a.milli > have
		}
	}
	if overcommitted {
		t.nodes.Overcommitted++
	}
	if !n.UsageKnown {
		t.nodes.UsageUnknown++
	}
	if n.Allocatable.hasInvalid() || n.Usage.hasInvalid() || n.NonWorkflow.hasInvalid() {
		t.nodes.WithInvalidQuantities++
	}
}

func (t *tally) capacity(key groupKey) *musterv1.Capacity {
	c := &musterv1.Capacity{
		Backend: key.backend, Pool: key.pool, Platform: key.platform, GpuModel: key.gpuModel,
		Nodes: t.nodes, Resources: map[string]*musterv1.Amounts{},
	}
	gpus := t.withheld
	for name, s := range t.resources {
		c.Resources[name] = s.amounts()
		if slices.Contains(wholeGPUs, name) {
			for part := range gpus {
				gpus[part] += s[part]
			}
		}
	}
	c.Gpus = gpus.amounts()
	return c
}

func (s *shares) amounts() *musterv1.Amounts {
	return &musterv1.Amounts{
		Allocatable: s[allocatable] / 1000, Workflow: s[workflow] / 1000, Other: s[other] / 1000, Free: s[free] / 1000,
		Unknown: s[unknown] / 1000, Cordoned: s[cordoned] / 1000, Unavailable: s[unavailable] / 1000, Stale: s[stale] / 1000,
		Requested: s[requested] / 1000,
	}
}
