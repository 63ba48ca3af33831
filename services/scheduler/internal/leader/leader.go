// Package leader runs the engine in whichever replica leads.
//
// A term is one unbroken time of leading. During a term, one goroutine takes turns. In each turn it
// applies the inbox and the waiting requests, schedules, and commits the changes. Only then does it
// answer requests and send leases. Any failure ends the term, and the next one starts from the database.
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

// A Leader leads when no other replica does, and is a standby otherwise.
type Leader struct {
	Outbox *outbox.Outbox
	Log    *slog.Logger
	// TakeOverAfter is how long a leader may fail to renew.
	TakeOverAfter time.Duration
	NewEngine     func() *engine.Engine
	// Inbox is raised when this replica has written to it.
	Inbox loop.Signal
	// OnLeading is called at the start and the end of each term.
	OnLeading func(bool)
	// OnStored is called with each turn's changes, once they are committed.
	OnStored func(engine.Changes)
	// Heartbeat is called at each turn and each try to lead, to show that the goroutine is not stuck.
	Heartbeat func()
	// Background runs on its own goroutine throughout each term.
	Background func(context.Context, *Term)

	term atomic.Pointer[Term]
	// standby says that another replica was leading at the last try.
	standby atomic.Bool
}

// ErrNotLeading is a standby's answer. Nothing has been done, so the call is safe to retry.
var ErrNotLeading = status.Error(codes.Unavailable, "this replica of the scheduler is not leading")

// Term returns the term under way, or ErrNotLeading.
func (l *Leader) Term() (*Term, error) {
	if t := l.term.Load(); t != nil {
		return t, nil
	}
	return nil, ErrNotLeading
}

// Do does a request's work in the term under way. See Term.Do.
func (l *Leader) Do(ctx context.Context, work Work) error {
	t, err := l.Term()
	if err != nil {
		return err
	}
	t.Refresh(ctx)
	return t.Do(ctx, work)
}

// Ready fails unless this replica or another leads.
func (l *Leader) Ready(context.Context) error {
	if l.term.Load() == nil && !l.standby.Load() {
		return errors.New("no replica is leading yet")
	}
	return nil
}

// Run leads whenever it can, until ctx ends.
func (l *Leader) Run(ctx context.Context) {
	holder := rand.Text()
	for ctx.Err() == nil {
		// These two fail only when ctx ends.
		_ = retry.Forever(ctx, l.Log, "lead", func() error { return l.tryToLead(ctx, holder) })
		_ = retry.Sleep(ctx, l.TakeOverAfter/10)
	}
}

// tryToLead runs one term, or returns at once if another replica leads.
func (l *Leader) tryToLead(ctx context.Context, holder string) error {
	l.Heartbeat()
	try, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	fence, err := store.Acquire(try, l.Outbox.DB, holder, l.TakeOverAfter)
	l.standby.Store(err == nil && fence == nil)
	if err != nil || fence == nil {
		return err
	}
	err = l.lead(ctx, fence)
	if ctx.Err() != nil {
		l.resign(ctx, fence)
	}
	return err
}

// resign spares a standby its wait when this replica stops.
func (l *Leader) resign(ctx context.Context, fence *store.Fence) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = fence.Resign(ctx, l.Outbox.DB) // If it fails, the lead runs out by itself.
}

func (l *Leader) lead(ctx context.Context, fence *store.Fence) error {
	e, err := l.load(ctx, fence)
	if err != nil {
		return err
	}
	var background sync.WaitGroup
	defer background.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	t := &Term{Context: ctx, leader: l, fence: fence, engine: e, work: make(chan request, requestsPerTurn)}
	l.term.Store(t)
	defer l.term.Store(nil)
	l.OnLeading(true)
	defer l.OnLeading(false)
	l.Log.Info("leading")
	background.Go(func() { l.Background(ctx, t) })
	return t.run()
}

// load makes an engine from the database. It renews the lead meanwhile, since loading a million jobs
// takes longer than a standby waits.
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
