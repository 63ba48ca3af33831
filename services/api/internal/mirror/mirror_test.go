package mirror

import (
	"maps"
	"slices"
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

// newFleet has the backends b0 to b3, of five nodes each. It returns a function that runs SQL.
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
		SELECT 'b' || n % 4, 'n' || n, '{}', true, true, false, now(), false, 1, gen_random_uuid() FROM generate_series(0, 19) n`)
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

func TestOnlyRowsThatChangedAreRead(t *testing.T) {
	f, run := newFleet(t, Limits{ManyRows: 1})
	// backendsRead tells them by their rows, which a table otherwise shares with the one before it.
	backendsRead := func(sql string) (read []string) {
		count(t, f, Selection{})
		before := f.nodes.entries[wholeFleet].last
		run(sql)
		count(t, f, Selection{})
		for backend, rows := range f.nodes.entries[wholeFleet].last.rows {
			if &rows[0] != &before.rows[backend][0] {
				read = append(read, backend)
			}
		}
		return slices.Sorted(slices.Values(read))
	}
	all := []string{"b0", "b1", "b2", "b3"}
	ownertest.Expect(t, "after reports that change nothing", nil, backendsRead(`UPDATE nodestate.nodes SET reported_at = now()`))
	// Each step adds to the last. On a shared server, another test's transaction can have rows read twice.
	ownertest.Expect(t, "after a change", all[:1], backendsRead(revised+`, available = false WHERE hostname = 'n0'`))
	ownertest.Expect(t, "after a removal", all[:1], backendsRead(removed+` WHERE hostname = 'n4'`))
	ownertest.Expect(t, "after it is pruned", false, slices.Contains(backendsRead(`DELETE FROM nodestate.nodes WHERE NOT present`), "b1"))
	ownertest.Expect(t, "after a row vanishes", all, backendsRead(`DELETE FROM nodestate.nodes WHERE hostname = 'n1'`))
	ownertest.Expect(t, "after a pool is added", all, backendsRead(`INSERT INTO nodestate.pools VALUES ('p', '{}', now(), '')`))

	tx, err := f.nodes.db.Begin(t.Context())
	ownertest.Must(t, err)
	_, err = tx.Exec(t.Context(), revised+` WHERE hostname = 'n2'`)
	ownertest.Must(t, err)
	run(revised + ` WHERE hostname = 'n0'`)
	count(t, f, Selection{})
	before := f.nodes.entries[wholeFleet].last
	ownertest.Must(t, tx.Commit(t.Context()))
	count(t, f, Selection{})
	after := f.nodes.entries[wholeFleet].last
	ownertest.Expect(t, "a late commit is seen", true, after.checksum != before.checksum)
	ownertest.Expect(t, "without a whole read", true, &after.rows["b3"][0] == &before.rows["b3"][0])
}

func TestOnlyReadsOfALargeFleetAreReused(t *testing.T) {
	f, run := newFleet(t, Limits{ManyRows: 10, FreshFor: time.Hour})
	counts := func() []int { return []int{count(t, f, Selection{}), count(t, f, Selection{Backend: "b0"})} }
	ownertest.Expect(t, "nodes in all, and in one backend", []int{20, 5}, counts())
	run(removed + ` WHERE hostname = 'n0'`)
	ownertest.Expect(t, "after a removal", []int{20, 4}, counts())
	ownertest.Expect(t, "what is kept", []string{wholeFleet}, slices.Collect(maps.Keys(f.nodes.entries)))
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
