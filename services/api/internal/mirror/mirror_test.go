package mirror

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/pgtest"
	"example.com/muster/services/nodestate"
	"example.com/muster/services/usage"
)

// The server's tests compare the answers with a fresh read. These see how they were come by.
func TestMain(m *testing.M) { ownertest.Main(m) }

// newFleet has the backends b0 to b3, of five nodes each, with usage. It also returns a function that runs SQL.
func newFleet(t *testing.T, l Limits) (*Fleet, func(sql string)) {
	t.Helper()
	config := database.Config{URL: pgtest.NewDatabase(t) + "&synchronous_commit=off"}
	var db *database.DB
	for _, owner := range []service.Definition{nodestate.Service, usage.Service} {
		opened, err := database.Open(t.Context(), config, "test", owner.Schema)
		ownertest.Must(t, err)
		t.Cleanup(opened.Close)
		ownertest.Must(t, opened.Migrate(t.Context(), owner.Migrations))
		db = opened
	}
	run := func(sql string) {
		_, err := db.Exec(t.Context(), sql)
		ownertest.Must(t, err)
	}
	run(`
		INSERT INTO nodestate.nodes (backend, hostname, details, present, available, unready, last_received_at, has_removals, revision, digest)
		SELECT 'b' || n % 4, 'n' || n, '{}', true, true, false, now(), false, 1, gen_random_uuid() FROM generate_series(0, 19) n;
		INSERT INTO usage.nodes (backend, hostname, usage, known, node_exists, node_revision, received_at)
		SELECT backend, hostname, '{}', true, true, 1, now() FROM nodestate.nodes`)
	return New(db, l), run
}

func count(t *testing.T, f *Fleet, s Selection) int {
	t.Helper()
	s.Filter = &query.Filter{}
	nodes, err := f.Nodes(t.Context(), s)
	ownertest.Must(t, err)
	return len(slices.Collect(nodes))
}

const (
	revised = `UPDATE nodestate.nodes SET revision = extract(epoch FROM clock_timestamp()) * 1e6`
	removed = revised + `, present = false, removed_at = now()`
)

// backendsRead makes a change between two questions. It tells which backends were read for the second by their
// rows, which a table otherwise shares with the one before it.
func backendsRead[V any](t *testing.T, f *Fleet, c *cache[V], change func()) (read []string) {
	t.Helper()
	count(t, f, Selection{})
	before := c.entries[wholeFleet].last
	change()
	count(t, f, Selection{})
	for backend, rows := range c.entries[wholeFleet].last.rows {
		if &rows[0] != &before.rows[backend][0] {
			read = append(read, backend)
		}
	}
	slices.Sort(read)
	return read
}

// awaitHorizon waits until every transaction so far has ended. One that is open in any database has rows read twice.
func awaitHorizon(t *testing.T, db *database.DB) {
	t.Helper()
	var latest string
	ownertest.Must(t, db.QueryRow(t.Context(), `SELECT pg_current_xact_id()::text`).Scan(&latest))
	for passed := false; !passed; time.Sleep(time.Millisecond) {
		ownertest.Must(t, db.QueryRow(t.Context(), `SELECT pg_snapshot_xmin(pg_current_snapshot()) > $1::text::xid8`, latest).Scan(&passed))
	}
}

func TestOnlyRowsThatChangedAreRead(t *testing.T) {
	f, run := newFleet(t, Limits{ManyRows: 1})
	const recounted = `INSERT INTO nodestate.chores VALUES ('recount GPUs', now()); UPDATE nodestate.nodes SET gpus = '{}'`
	for _, c := range []struct{ sql, nodes, usage string }{
		{sql: `UPDATE nodestate.nodes SET reported_at = now()`},
		{sql: revised + `, available = false WHERE hostname = 'n0'`, nodes: "b0"},
		{sql: removed + ` WHERE hostname = 'n1'`, nodes: "b1"},
		{sql: `DELETE FROM nodestate.nodes WHERE NOT present`},
		{sql: recounted + ` WHERE hostname = 'n2'`, nodes: "b2"},
		{sql: `DELETE FROM nodestate.nodes WHERE hostname = 'n3'`, nodes: "b0 b1 b2 b3"},
		{sql: `INSERT INTO nodestate.pools VALUES ('p', '{}', now(), '')`, nodes: "b0 b1 b2 b3"},
		{sql: `UPDATE usage.nodes SET received_at = now() WHERE hostname = 'n0'`, usage: "b0"},
		{sql: `UPDATE usage.nodes SET known = false WHERE hostname = 'n1'`, usage: "b1"},
	} {
		awaitHorizon(t, f.nodes.db)
		var nodes []string
		usage := backendsRead(t, f, f.usage, func() { nodes = backendsRead(t, f, f.nodes, func() { run(c.sql) }) })
		ownertest.Expect(t, c.sql, []string{c.nodes, c.usage}, []string{strings.Join(nodes, " "), strings.Join(usage, " ")})
	}
}

func TestALateCommitIsFoundWithoutAWholeRead(t *testing.T) {
	f, run := newFleet(t, Limits{ManyRows: 1})
	tx, err := f.nodes.db.Begin(t.Context())
	ownertest.Must(t, err)
	_, err = tx.Exec(t.Context(), revised+` WHERE hostname = 'n2'`)
	ownertest.Must(t, err)
	run(revised + ` WHERE hostname = 'n0'`)
	read := backendsRead(t, f, f.nodes, func() { ownertest.Must(t, tx.Commit(t.Context())) })
	ownertest.Expect(t, "backends read", []string{"b0", "b2"}, read)
}

func TestOnlyReadsOfALargeFleetAreReused(t *testing.T) {
	f, run := newFleet(t, Limits{ManyRows: 10, FreshFor: time.Hour})
	counts := func() []int { return []int{count(t, f, Selection{}), count(t, f, Selection{Backend: "b0"})} }
	ownertest.Expect(t, "nodes in all, and in one backend", []int{20, 5}, counts())
	run(removed + ` WHERE hostname = 'n0'`)
	ownertest.Expect(t, "after a removal", []int{20, 4}, counts())
	ownertest.Expect(t, "what is kept", []string{wholeFleet}, slices.Collect(maps.Keys(f.nodes.entries)))
}

func TestAQuestionLateInATablesLifeStartsTheNextRead(t *testing.T) {
	f, run := newFleet(t, Limits{ManyRows: 1, FreshFor: time.Hour})
	count(t, f, Selection{})
	run(removed + ` WHERE hostname = 'n0'`)
	f.nodes.entries[wholeFleet].last.began = time.Now().Add(-40 * time.Minute)
	ownertest.Expect(t, "nodes at once", 20, count(t, f, Selection{}))
	f.nodes.ahead.Lock()
	defer f.nodes.ahead.Unlock()
	ownertest.Expect(t, "nodes once that read has ended", 19, count(t, f, Selection{}))
}

func TestConcurrentCallersSeeTheirOwnChangesToASmallFleet(t *testing.T) {
	f, _ := newFleet(t, DefaultLimits)
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			hostname := fmt.Sprint("n", i)
			_, writeErr := f.nodes.db.Exec(t.Context(), removed+` WHERE hostname = $1`, hostname)
			nodes, readErr := f.Nodes(t.Context(), Selection{Filter: &query.Filter{}})
			if err := errors.Join(writeErr, readErr); err != nil {
				t.Error(err)
				return
			}
			for n := range nodes {
				if n.Hostname == hostname {
					t.Error(hostname, "is still there")
				}
			}
		})
	}
	callers.Wait()
}

func TestTheOldestSelectionsMakeRoom(t *testing.T) {
	size := (&table[capacity.Node]{count: 20, distinct: 1}).bytes()
	f, _ := newFleet(t, Limits{ManyRows: 1, Bytes: 2 * size})
	withLabel := func(key string) Selection { return Selection{Labels: []string{key}, Filter: &query.Filter{}} }
	for _, s := range []Selection{{}, withLabel("a"), withLabel("b"), withLabel("a"), withLabel("c")} {
		count(t, f, s)
	}
	ownertest.Expect(t, "what is kept", []string{wholeFleet, withLabel("a").key(), withLabel("c").key()}, slices.Sorted(maps.Keys(f.nodes.entries)))
}

func TestTheLastSelectionIsKeptHoweverLarge(t *testing.T) {
	f, _ := newFleet(t, Limits{ManyRows: 1, Bytes: 1})
	first, last := Selection{Labels: []string{"a"}, Filter: &query.Filter{}}, Selection{Labels: []string{"b"}, Filter: &query.Filter{}}
	count(t, f, first)
	count(t, f, last)
	ownertest.Expect(t, "what is kept", []string{last.key()}, slices.Sorted(maps.Keys(f.nodes.entries)))
}
