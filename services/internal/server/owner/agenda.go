package owner

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/storage/database"
)

const (
	// lookEvery is how soon a replica finds work that another has left, or that a restore has brought back.
	lookEvery = 10 * time.Second
	usualPace = 250 * time.Millisecond
)

// A Due is a query for the times at which a loop has work. It has one column, and no rows or NULL if there is none.
type Due struct {
	SQL  string
	Args database.Args
}

// An Agenda wakes an owner's loops when the database has work for them, so that none of them polls.
//
// It asks every loop's Due in one transaction, and sets a timer for each. It asks again when this replica
// may have written work, so the replica that writes a deadline is the one that keeps it. Any other
// finds it within lookEvery.
type Agenda struct {
	// Changed is to be raised after a commit that may give a loop work. The loops' own passes raise it already.
	Changed loop.Signal
	// Pace is the least time between looks.
	Pace time.Duration

	db    *database.DB
	items []item
}

type item struct {
	Due
	timer *time.Timer
}

// NewAgenda returns one with no loops. They must all be added before its own loop runs.
func NewAgenda(db *database.DB) *Agenda {
	return &Agenda{Changed: loop.NewSignal(), Pace: usualPace, db: db}
}

// When has a loop woken whenever it is due. If its pass leaves it due, it is woken again after the next look.
func (a *Agenda) When(due Due, l loop.Loop) loop.Loop {
	if l.Wake == nil {
		l.Wake = loop.NewSignal()
	}
	timer := time.AfterFunc(time.Hour, l.Wake.Raise)
	timer.Stop()
	a.items = append(a.items, item{due, timer})
	return a.After(l)
}

// After has the agenda look again after each pass of a loop that may make work for others.
func (a *Agenda) After(l loop.Loop) loop.Loop {
	pass := l.Pass
	l.Pass = func(ctx context.Context) (bool, error) {
		// A pass that fails may have committed some of its transactions.
		defer a.Changed.Raise()
		return pass(ctx)
	}
	return l
}

// Loop keeps the timers in step with the database.
func (a *Agenda) Loop() loop.Loop {
	return loop.Loop{Action: "look for work", Interval: lookEvery, Pace: a.Pace, Wake: a.Changed, Pass: a.look}
}

func (a *Agenda) look(ctx context.Context) (bool, error) {
	var queries pgx.Batch
	for _, it := range a.items {
		// The wait is by the database's clock, as the deadlines are. With no work in sight it is an
		// hour, which a later look puts off.
		sql := `SELECT greatest(least(min(at), now() + interval '1 hour'), now()) - now() FROM (` + it.SQL + `) due (at)`
		queries.Queue(sql, it.Args).QueryRow(func(row pgx.Row) error {
			var wait time.Duration
			if err := row.Scan(&wait); err != nil {
				return err
			}
			it.timer.Reset(wait)
			return nil
		})
	}
	return false, a.db.SendBatch(ctx, &queries).Close()
}
