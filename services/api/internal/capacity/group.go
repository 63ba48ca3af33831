package capacity

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"example.com/muster/services/internal/model/topology"
)

const maxGroupLabels = 8

// A Grouping says what sums are kept apart.
type Grouping struct {
	backend, pool, platform, gpuModel bool
	// Labels are the keys of the node labels to group by.
	Labels []string
	// OnlyPool and OnlyPlatform, if set, leave out the groups of a node's other pools and platforms.
	OnlyPool, OnlyPlatform string
}

// GroupBy reads the names of a grouping.
func GroupBy(names []string) (g Grouping, err error) {
	for _, name := range names {
		if label, isLabel := strings.CutPrefix(name, topology.GroupPrefix); isLabel {
			if err := g.addLabel(label); err != nil {
				return g, err
			}
			continue
		}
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
			return g, fmt.Errorf("cannot group by %.64q; use backend, pool, platform, gpu_model or label:KEY", name)
		}
	}
	return g, nil
}

func (g *Grouping) addLabel(label string) error {
	if len(g.Labels) == maxGroupLabels {
		return fmt.Errorf("cannot group by more than %d labels", maxGroupLabels)
	}
	g.Labels = append(g.Labels, label)
	return topology.CheckLabel(label)
}

type groupKey struct {
	backend, pool, platform, gpuModel string
	// labels has the values of the grouping's labels, each ended by a NUL.
	labels string
}

// labelsOf returns the values in a key, by label.
func (g Grouping) labelsOf(key groupKey) map[string]string {
	values := strings.Split(key.labels, "\x00")
	labels := make(map[string]string, len(g.Labels))
	for i, label := range g.Labels {
		labels[label] = values[i]
	}
	return labels
}

func (k groupKey) compare(other groupKey) int {
	return cmp.Or(cmp.Compare(k.backend, other.backend), cmp.Compare(k.pool, other.pool),
		cmp.Compare(k.platform, other.platform), cmp.Compare(k.gpuModel, other.gpuModel), cmp.Compare(k.labels, other.labels))
}

// keysOf puts the groups of a node in keys, which must be empty.
func (g Grouping) keysOf(n *Node, keys []groupKey) []groupKey {
	var key groupKey
	if g.backend {
		key.backend = n.Backend
	}
	if g.gpuModel {
		key.gpuModel = n.GPUModel
	}
	for _, label := range g.Labels {
		key.labels += n.Labels[label] + "\x00"
	}
	if !g.pool || len(n.Pools) == 0 {
		return append(keys, key)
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
