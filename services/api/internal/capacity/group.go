package capacity

import (
	"cmp"
	"fmt"
	"slices"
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
			g.pool = true
			g.platform = true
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
		key.pool = p.GetPool()
		if g.platform {
			key.platform = p.GetPlatform()
		}
		poolWanted := g.OnlyPool == "" || g.OnlyPool == p.GetPool()
		platformWanted := g.OnlyPlatform == "" || g.OnlyPlatform == p.GetPlatform()
		if poolWanted && platformWanted && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}
