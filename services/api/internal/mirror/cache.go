package mirror

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/server/throttle"
	"example.com/muster/services/internal/storage/database"
)

// wholeFleet is the key of the table that most questions need. It takes none of the selections' room.
const wholeFleet = ""

// A cache keeps the last table of each selection from one view.
type cache[V any] struct {
	db *database.DB
	Limits
	// ahead is held by a read that nobody waits for. It is shared, so that such reads take one connection in all.
	ahead *sync.Mutex

	// mu also guards the entries' fields.
	mu      sync.Mutex
	entries map[string]*entry[V]
}

type entry[V any] struct {
	key  string
	last *table[V]
	// reading is the read that is under way, or nil.
	reading *reading
	askedAt time.Time
}

type reading struct {
	done chan struct{}
	// err is set before done is closed.
	err error
}

func newCache[V any](db *database.DB, l Limits, ahead *sync.Mutex) *cache[V] {
	return &cache[V]{db: db, Limits: l, ahead: ahead, entries: map[string]*entry[V]{}}
}

// get returns a recent table. If that is small, it has every write that was committed before the call.
func (c *cache[V]) get(ctx context.Context, key string, s *source[V]) (*table[V], error) {
	asked := time.Now()
	e := c.entryOf(key)
	for {
		t, r := c.tableOrReading(ctx, e, s, asked)
		if t != nil {
			return t, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-r.done:
		}
		if r.err != nil {
			return nil, r.err
		}
	}
}

func (c *cache[V]) entryOf(key string) *entry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil {
		e = &entry[V]{key: key, last: &table[V]{}}
		c.entries[key] = e
	}
	e.askedAt = time.Now()
	return e
}

// tableOrReading returns the last table if that is recent enough, and otherwise a read to wait for.
func (c *cache[V]) tableOrReading(ctx context.Context, e *entry[V], s *source[V], asked time.Time) (*table[V], *reading) {
	c.mu.Lock()
	defer c.mu.Unlock()
	age := asked.Sub(e.last.began)
	if age < 0 || (c.isLarge(e.last) && age < c.FreshFor) {
		if age > c.FreshFor/2 && e.reading == nil && c.ahead.TryLock() {
			c.startLocked(ctx, e, s, c.ahead.Unlock)
		}
		return e.last, nil
	}
	if e.reading == nil {
		c.startLocked(ctx, e, s, func() {})
	}
	return nil, e.reading
}

func (c *cache[V]) isLarge(t *table[V]) bool { return t.count >= c.ManyRows }

func (c *cache[V]) startLocked(ctx context.Context, e *entry[V], s *source[V], finally func()) {
	old := e.last
	if !c.isLarge(old) {
		old = &table[V]{}
	}
	r := &reading{done: make(chan struct{})}
	e.reading = r
	// Others may be waiting, so the read goes on if its first caller leaves, and keeps that caller's turn.
	ctx, release := throttle.Hold(ctx)
	go func() {
		defer close(r.done)
		defer release()
		defer finally()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), query.Timeout)
		defer cancel()
		next, err := s.refresh(ctx, c.db, old)
		c.mu.Lock()
		defer c.mu.Unlock()
		e.reading, r.err = nil, err
		if err == nil {
			e.last = next
		}
		c.trimLocked(e)
	}()
}

// trimLocked forgets e if it is small, and the selections for which there is no room. The last that was
// asked for is kept however large it is, or each question of it would read the whole fleet.
func (c *cache[V]) trimLocked(e *entry[V]) {
	if !c.isLarge(e.last) && c.entries[e.key] == e {
		delete(c.entries, e.key)
	}
	newestFirst := func(a, b string) int { return c.entries[b].askedAt.Compare(c.entries[a].askedAt) }
	room := c.Bytes
	for _, key := range slices.SortedFunc(maps.Keys(c.entries), newestFirst) {
		if key == wholeFleet {
			continue
		}
		if size := c.entries[key].last.bytes(); size > room && room < c.Bytes {
			delete(c.entries, key)
		} else {
			room -= size
		}
	}
}
