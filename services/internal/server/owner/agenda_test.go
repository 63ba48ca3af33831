package owner_test

import (
	"context"
	"testing"
	"testing/fstest"
	"time"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

var migrations = fstest.MapFS{"00002_work.sql": {Data: []byte(`-- +goose Up
CREATE TABLE example.work (kind text, due_at timestamptz);`)}}

// A fixture's agenda looks only when it is told to, so that no poll can hide a missed wake-up.
type fixture struct {
	*owner.Owner
	t *testing.T
}

func newFixture(t *testing.T) fixture {
	tables := ownertest.New(t, "example", migrations, nil)
	return fixture{&owner.Owner{Outbox: tables.Outbox, Agenda: owner.NewAgenda(tables.DB)}, t}
}

func (f fixture) loopFor(kind string) loop.Loop {
	due := owner.Due{SQL: `SELECT due_at FROM example.work WHERE kind = '` + kind + `'`}
	return f.Agenda.When(due, loop.Loop{Pass: func(context.Context) (bool, error) { return false, nil }})
}

func (f fixture) exec(sql string) {
	_, err := f.Outbox.DB.Exec(f.t.Context(), sql)
	ownertest.Must(f.t, err)
}

func (f fixture) pass(l loop.Loop) {
	_, err := l.Pass(f.t.Context())
	ownertest.Must(f.t, err)
}

func (f fixture) await(what string, signal loop.Signal) {
	f.t.Helper()
	select {
	case <-signal:
	case <-time.After(time.Minute):
		f.t.Fatal("no wake-up came for ", what)
	}
}

func (f fixture) isDue(due owner.Due) (is bool) {
	err := f.Outbox.DB.QueryRow(f.t.Context(), `SELECT min(at) <= now() FROM (`+due.SQL+`) due (at)`, due.Args).Scan(&is)
	ownertest.Must(f.t, err)
	return is
}

func TestOneLookWakesEachLoopAtItsOwnTime(t *testing.T) {
	f := newFixture(t)
	never, later, soon, overdue := f.loopFor("never"), f.loopFor("later"), f.loopFor("soon"), f.loopFor("overdue")
	f.exec(`
		INSERT INTO example.work VALUES ('never', NULL), ('later', 'infinity'), ('later', now() + interval '10 minutes'),
			('soon', now() + interval '1 day'), ('soon', now() + interval '100 ms'), ('overdue', '-infinity')`)
	f.pass(f.Agenda.Loop())
	f.await("overdue work", overdue.Wake)
	f.await("a deadline", soon.Wake)
	ownertest.Expect(t, "work is due when its loop is woken", true, f.isDue(owner.Due{SQL: `SELECT due_at FROM example.work WHERE kind = 'soon'`}))
	ownertest.Expect(t, "wake-ups of loops with no work", 0, len(never.Wake)+len(later.Wake))
}

func TestWorkThatAPassLeavesIsFoundAgain(t *testing.T) {
	f := newFixture(t)
	l := f.loopFor("locked")
	f.exec(`INSERT INTO example.work VALUES ('locked', now())`)
	for range 2 {
		f.pass(f.Agenda.Loop())
		f.await("the work", l.Wake)
		f.pass(l)
		f.await("the agenda", f.Agenda.Loop().Wake)
	}
}

func TestAChoreIsDueUntilItsRowIsRightAndWhenItIsStarted(t *testing.T) {
	f := newFixture(t)
	steps := 0
	chore := owner.Chore{Name: "sweep", Period: time.Hour, Step: func(context.Context, *outbox.Tx, []string) ([]string, error) {
		steps++
		return nil, nil
	}}
	l := f.ChoreLoop(chore)
	expectOnePass := func(cause string, wantSteps int) {
		t.Helper()
		f.pass(f.Agenda.Loop())
		f.await(cause, l.Wake)
		f.pass(l)
		ownertest.Expect(t, "it is still due after "+cause, false, f.isDue(chore.Due("example")))
		ownertest.Expect(t, "the steps after "+cause, wantSteps, steps)
	}
	expectOnePass("a missing row", 0)
	f.exec(`UPDATE example.chores SET due_at = now() + interval '1 day'`)
	expectOnePass("a shortened period", 0)
	ownertest.Must(t, owner.StartChore(t.Context(), f.Outbox.DB, "example", chore.Name))
	expectOnePass("a start", 1)
}
