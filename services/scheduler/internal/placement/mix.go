package placement

import (
	"cmp"
	"slices"
)

const (
	// mostTypical is how many of the commonest kinds stand for what is to come.
	mostTypical = 64
	// memory is roughly how many tasks the mix is of. Older ones count for less and less.
	memory = 50_000
)

// A mix is the kinds of task that have been submitted, and how often.
type mix[N any] struct {
	kinds []*Kind[N]
	// The outlook is drawn up again when total has grown to due.
	total, due float64
	wheres     []*Where[N]
	outlook    outlook
}

// An outlook is the typical tasks that use GPUs.
type outlook struct {
	typical []typical
}

type typical struct {
	Size
	// where is the bit that a class has if it admits the kind.
	where uint64
	// part is its share of the typical tasks.
	part float64
}

// Demand is what a node can expect to be asked for.
type Demand struct {
	*outlook
	admits uint64
}

// learn says whether the outlook has changed.
func (m *mix[N]) learn(k *Kind[N], count int) bool {
	if k.GPUs == 0 {
		return false
	}
	if k.seen == 0 {
		m.kinds = append(m.kinds, k)
	}
	k.seen += float64(count)
	if m.total += float64(count); m.total < m.due {
		return false
	}
	slices.SortStableFunc(m.kinds, func(a, b *Kind[N]) int { return cmp.Compare(b.seen, a.seen) })
	if m.total > memory {
		m.fade()
	}
	m.due = 1.25 * m.total
	m.drawOutlook()
	return true
}

func (m *mix[N]) fade() {
	m.total = 0
	m.kinds = slices.DeleteFunc(m.kinds, func(k *Kind[N]) bool {
		if k.seen /= 2; k.seen < 1 {
			k.seen = 0
		}
		m.total += k.seen
		return k.seen == 0
	})
}

func (m *mix[N]) drawOutlook() {
	for _, w := range m.wheres {
		w.bit = 0
	}
	m.wheres, m.outlook = nil, outlook{}
	var count float64
	for _, k := range m.kinds[:min(len(m.kinds), mostTypical)] {
		if k.Where.bit == 0 {
			k.Where.bit, m.wheres = 1<<len(m.wheres), append(m.wheres, k.Where)
		}
		count, m.outlook.typical = count+k.seen, append(m.outlook.typical, typical{k.Size, k.Where.bit, k.seen})
	}
	for i := range m.outlook.typical {
		m.outlook.typical[i].part /= count
	}
}

func (m *mix[N]) admitting(node N) (bits uint64) {
	for _, w := range m.wheres {
		if w.Admits(node) {
			bits |= w.bit
		}
	}
	return bits
}
