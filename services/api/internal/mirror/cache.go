package mirror

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/storage/database"
)

// wholeFleet is the key of the table that most questions need. It takes none of the selections' room.
const wholeFleet = ""

// A cache keeps the last table of each selection from one view.
type cache[V any] struct {
	db *database.DB
	Limits

	mu      sync.Mutex
	entries map[string]*entry[V]
}

type entry[V any] struct {
	// turn is held while last is used, so that the callers who come during a read share it or the next.
	turn chan struct{}
	last *table[V]
	// These are under the cache's lock.
	askedAt time.Time
	bytes   int
}

func newCache[V any](db *database.DB, l Limits) *cache[V] {
	return &cache[V]{db: db, Limits: l, entries: map[string]*entry[V]{}}
}

// get returns a recent table. If that is small, it has every write that was committed before the call.
func (c *cache[V]) get(ctx context.Context, key string, s *source[V]) (*table[V], error) {
	asked := time.Now()
	e := c.entryOf(key)
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer c.trim(key, e)
	isLarge := e.last.count >= c.ManyRows
	if e.last.began.After(asked) || (isLarge && asked.Sub(e.last.began) < c.FreshFor) {
		return e.last, nil
	}
	old := e.last
	if !isLarge {
		old = &table[V]{}
	}
	// Others may be waiting, so the read goes on if this caller leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), query.Timeout)
	defer cancel()
	next, err := s.refresh(ctx, c.db, old)
	if err != nil {
		return nil, err
	}
	e.last = next
	return next, nil
}

func (c *cache[V]) entryOf(key string) *entry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil {
		e = &entry[V]{turn: make(chan struct{}, 1), last: &table[V]{}}
		c.entries[key] = e
	}
	e.askedAt = time.Now()
	return e
}

// trim forgets e if it is small, and the selections for which there is no room. The caller holds e's turn.
func (c *cache[V]) trim(key string, e *entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.last.count < c.ManyRows && c.entries[key] == e {
		delete(c.entries, key)
	}
	if key != wholeFleet {
		e.bytes = e.last.bytes()
	}
	newestFirst := func(a, b string) int { return c.entries[b].askedAt.Compare(c.entries[a].askedAt) }
	room := c.Bytes
	for _, key := range slices.SortedFunc(maps.Keys(c.entries), newestFirst) {
		if size := c.entries[key].bytes; size > room {
			delete(c.entries, key)
		} else {
			room -= size
		}
	}
}
