package mirror

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// A table holds a view's live rows as of one moment. It is never changed, so any number of questions can use it.
type table[V any] struct {
	moment
	// rows are by backend, in order of hostname.
	rows  map[string][]row[V]
	count int
	// distinct is at least the number of distinct values.
	distinct int
	// checksum is the sum of the versions, below checksumLimit.
	checksum uint64
}

// A moment is when a table was read.
type moment struct {
	// began is by api's clock, and clock by the database's.
	began, clock time.Time
	// horizon is the oldest transaction that was open. The table has the writes of all older ones.
	horizon string
	// These are the columns of nodestate.api_node_context.
	offline        []string
	pools, recount string
}

// bytes is a rough size in memory.
func (t *table[V]) bytes() int { return 64*t.count + 800*t.distinct }

const checksumLimit = 1 << 62

type row[V any] struct {
	hostname string
	// version is zero for a row that is about to be dropped.
	version uint64
	// value is nil for a row that fails the filter.
	value *value[V]
}

// A value is shared by the rows whose columns are the same.
type value[V any] struct {
	hash   uint64
	parsed V
}

// values returns those in use, by their hashes. Gathering them for each read keeps unused ones from piling up.
func (t *table[V]) values() map[uint64]*value[V] {
	values := map[uint64]*value[V]{}
	for _, rows := range t.rows {
		for _, r := range rows {
			if r.value != nil {
				values[r.value.hash] = r.value
			}
		}
	}
	return values
}

// An edit is a backend's rows while they are being read. New ones follow those that are sorted.
type edit[V any] struct {
	rows   []row[V]
	sorted int
}

func (e *edit[V]) set(hostname string, version uint64, v *value[V]) {
	r := row[V]{hostname: hostname, version: version, value: v}
	if i, found := slices.BinarySearchFunc(e.rows[:e.sorted], r, byHostname); found {
		e.rows[i] = r
	} else {
		e.rows = append(e.rows, r)
	}
}

func byHostname[V any](a, b row[V]) int { return strings.Compare(a.hostname, b.hostname) }

func tableOf[V any](base map[string][]row[V], edits map[string]*edit[V]) *table[V] {
	t := &table[V]{rows: map[string][]row[V]{}}
	maps.Copy(t.rows, base)
	for backend, e := range edits {
		if len(e.rows) > e.sorted {
			slices.SortFunc(e.rows, byHostname)
		}
		t.rows[backend] = slices.DeleteFunc(e.rows, func(r row[V]) bool { return r.version == 0 })
	}
	maps.DeleteFunc(t.rows, func(_ string, rows []row[V]) bool { return len(rows) == 0 })
	for _, rows := range t.rows {
		t.count += len(rows)
		for _, r := range rows {
			t.checksum += r.version
		}
	}
	t.checksum %= checksumLimit
	return t
}
