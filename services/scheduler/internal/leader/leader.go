// Package leader runs the engine in whichever replica leads.
//
// One goroutine takes turns: it applies all that has come, schedules, stores the changes behind the
// fence, and only then answers. Any failure ends the term, and the next one starts from the database.
package leader

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/store"
)

// A Leader is one replica's bid to lead.
type Leader struct {
	Outbox *outbox.Outbox
	Log    *slog.Logger
	// TakeOverAfter is how long a leader may fail to renew.
	TakeOverAfter time.Duration
	NewEngine     func() *engine.Engine
	// Inbox is raised when this replica has written to it.
	Inbox loop.Signal
	// Leading is told of each term's start and end, Stored of each turn's changes, and Turned of every try.
	Leading func(bool)
	Stored  func(engine.Changes)
	Turned  func()
	// Beside runs throughout each term.
	Beside func(context.Context, *Term)

	term atomic.Pointer[Term]
	// standing says that another replica was leading at the last try.
	standing atomic.Bool
}

// ErrNotLeading is safe to retry.
var ErrNotLeading = status.Error(codes.Unavailable, "this replica of the scheduler is not leading")

// Term returns the one under way.
func (l *Leader) Term() (*Term, error) {
	if t := l.term.Load(); t != nil {
		return t, nil
	}
	return nil, ErrNotLeading
}

// Do is Do of the term under way.
func (l *Leader) Do(ctx context.Context, work Work) error {
	t, err := l.Term()
	if err != nil {
		return err
	}
	return t.Do(ctx, work)
}

// Ready fails unless this replica or another leads.
func (l *Leader) Ready(context.Context) error {
	if l.term.Load() == nil && !l.standing.Load() {
		return errors.New("no replica is leading yet")
	}
	return nil
}

// Run leads whenever it can, until ctx ends.
func (l *Leader) Run(ctx context.Context) {
	holder := rand.Text()
	for ctx.Err() == nil {
		_ = retry.Forever(ctx, l.Log, "lead", func() error { // It fails only when ctx ends.
			l.Turned()
			try, cancel := context.WithTimeout(ctx, stepTimeout)
			defer cancel()
			fence, err := store.Acquire(try, l.Outbox.DB, holder, l.TakeOverAfter)
			if l.standing.Store(err == nil && fence == nil); err != nil || fence == nil {
				return err
			}
			return l.lead(ctx, fence)
		})
		_ = retry.Sleep(ctx, l.TakeOverAfter/10)
	}
}

func (l *Leader) lead(life context.Context, fence *store.Fence) error {
	defer func() {
		if life.Err() != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(life), time.Second)
			defer cancel()
			_ = fence.Resign(ctx, l.Outbox.DB) // Otherwise the lead runs out.
		}
	}()
	e, err := l.load(life, fence)
	if err != nil {
		return err
	}
	var beside sync.WaitGroup
	defer beside.Wait()
	ctx, end := context.WithCancel(life)
	defer end()
	t := &Term{Context: ctx, leader: l, fence: fence, engine: e, work: make(chan request, requestsPerTurn)}
	l.term.Store(t)
	defer l.term.Store(nil)
	l.Leading(true)
	defer l.Leading(false)
	l.Log.Info("leading")
	beside.Go(func() { l.Beside(ctx, t) })
	return t.run()
}

// load keeps the lead meanwhile, since a million jobs take longer than a standby waits.
func (l *Leader) load(ctx context.Context, fence *store.Fence) (*engine.Engine, error) {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	loaded, finish := context.WithCancel(ctx)
	defer finish()
	renewing.Go(func() {
		for retry.Sleep(loaded, l.TakeOverAfter/5) == nil {
			try, stop := context.WithTimeout(ctx, l.TakeOverAfter)
			if fence.Renew(try, l.Outbox.DB) != nil {
				// The load may be waiting on a connection that is just as dead.
				cancel()
			}
			stop()
		}
	})
	e := l.NewEngine()
	e.Now = time.Now()
	return e, store.Load(ctx, l.Outbox.DB, e)
}
