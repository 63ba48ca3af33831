// Package mirror keeps in memory what the sums need of a large fleet's nodes and their usage. When a
// question comes, it reads only the rows that have changed since the last one. It does nothing in between.
//
// A small fleet is read whole for each question, and is not kept.
package mirror

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/storage/database"
)

// Limits say which reads are kept.
type Limits struct {
	// ManyRows is the size from which a read is kept.
	ManyRows int
	// FreshFor is how long after it began a kept read answers questions as it is. A question in the second
	// half of that time also starts the next read, so that those who keep asking never wait for one.
	FreshFor time.Duration
	// Bytes is the room for the most recent selections from each view, besides the whole fleet.
	Bytes int
}

// DefaultLimits have room for about five selections from 100,000 nodes.
var DefaultLimits = Limits{ManyRows: 5000, FreshFor: 1500 * time.Millisecond, Bytes: 32 << 20}

// A Fleet is safe for concurrent use.
type Fleet struct {
	nodes *cache[capacity.Node]
	usage *cache[capacity.Usage]
}

// New returns a Fleet that has read nothing yet.
func New(db *database.DB, l Limits) *Fleet {
	ahead := &sync.Mutex{}
	return &Fleet{nodes: newCache[capacity.Node](db, l, ahead), usage: newCache[capacity.Usage](db, l, ahead)}
}

// A Selection says which nodes to read, and which of their labels.
type Selection struct {
	Backend string
	// Filter may use n.labels and n.gpu_model.
	Filter *query.Filter
	Labels []string
}

func (s Selection) key() string {
	if s.Backend == "" && s.Filter.IsEmpty() && len(s.Labels) == 0 {
		return wholeFleet
	}
	return fmt.Sprintf("%q %q %s %q", s.Backend, s.Labels, s.Filter.Where(), s.Filter.Args())
}

// Nodes returns the selected nodes that exist. The caller may set the fields of a node that it is given.
func (f *Fleet) Nodes(ctx context.Context, s Selection) (iter.Seq[*capacity.Node], error) {
	nodes, err := f.nodes.get(ctx, s.key(), nodesSource(s))
	if err != nil {
		return nil, err
	}
	usage, err := f.usage.get(ctx, s.Backend, usageSource(s.Backend))
	if err != nil {
		return nil, err
	}
	return join(nodes, usage), nil
}

func join(nodes *table[capacity.Node], usage *table[capacity.Usage]) iter.Seq[*capacity.Node] {
	return func(yield func(*capacity.Node) bool) {
		var n capacity.Node
		for _, backend := range slices.Sorted(maps.Keys(nodes.rows)) {
			used := usage.rows[backend]
			isOffline := slices.Contains(nodes.offline, backend)
			for _, r := range nodes.rows[backend] {
				if r.value == nil {
					continue
				}
				n = r.value.parsed
				n.NodeKey = fleet.NodeKey{Backend: backend, Hostname: r.hostname}
				if isOffline {
					n.State = fleet.NodeStale
				}
				for len(used) > 0 && used[0].hostname < r.hostname {
					used = used[1:]
				}
				if len(used) > 0 && used[0].hostname == r.hostname {
					n.SetUsage(used[0].value.parsed)
					used = used[1:]
				}
				if !yield(&n) {
					return
				}
			}
		}
	}
}
