package placement

import (
	"cmp"
	"slices"
)

const (
	// maxTypical is how many of the commonest kinds the forecast holds. Each may need one bit of a uint64.
	maxTypical = 64
	// decayAfter is how many tasks the mix counts before it halves its counts, so that older tasks weigh less.
	decayAfter = 50_000
)

// A mix is the kinds of task that have been submitted, and how often.
type mix[N any] struct {
	kinds []*Kind[N]
	// The forecast is rebuilt when total has grown to due.
	total, due float64
	nodeSets   []*NodeSet[N]
	forecast   forecast
}

// A forecast lists the commonest kinds of task that use GPUs. Placement expects more of the same.
type forecast struct {
	typical []typical
}

type typical struct {
	Size
	// bit is set in a class's admits if its nodes may take the kind.
	bit uint64
	// weight is the kind's share of the typical tasks.
	weight float64
}

// Demand is what a node can expect to be asked for.
type Demand struct {
	*forecast
	admits uint64
}

// learn counts tasks of a kind, and says whether the forecast has changed.
func (m *mix[N]) learn(k *Kind[N], count int) bool {
	if k.GPU.Count == 0 {
		return false
	}
	if k.seen == 0 {
		m.kinds = append(m.kinds, k)
	}
	k.seen += float64(count)
	m.total += float64(count)
	if m.total < m.due {
		return false
	}
	slices.SortStableFunc(m.kinds, func(a, b *Kind[N]) int { return cmp.Compare(b.seen, a.seen) })
	if m.total > decayAfter {
		m.decay()
	}
	m.due = 1.25 * m.total
	m.buildForecast()
	return true
}

func (m *mix[N]) decay() {
	m.total = 0
	m.kinds = slices.DeleteFunc(m.kinds, func(k *Kind[N]) bool {
		k.seen /= 2
		if k.seen < 1 {
			k.seen = 0
		}
		m.total += k.seen
		return k.seen == 0
	})
}

func (m *mix[N]) buildForecast() {
	for _, w := range m.nodeSets {
		w.bit = 0
	}
	m.nodeSets = nil
	m.forecast = forecast{}
	var count float64
	for _, k := range m.kinds[:min(len(m.kinds), maxTypical)] {
		if k.Nodes.bit == 0 {
			k.Nodes.bit = 1 << len(m.nodeSets)
			m.nodeSets = append(m.nodeSets, k.Nodes)
		}
		count += k.seen
		m.forecast.typical = append(m.forecast.typical, typical{Size: k.Size, bit: k.Nodes.bit, weight: k.seen})
	}
	for i := range m.forecast.typical {
		m.forecast.typical[i].weight /= count
	}
}

// admitting returns the bits of the forecast's node sets that hold the node.
func (m *mix[N]) admitting(node N) (bits uint64) {
	for _, w := range m.nodeSets {
		if w.Admits(node) {
			bits |= w.bit
		}
	}
	return bits
}
