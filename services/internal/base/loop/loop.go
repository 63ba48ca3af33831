// Package loop runs a service's background passes.
package loop

import (
	"context"
	"log/slog"
	"time"

	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/base/retry"
)

// passTimeout turns a connection that has gone silent into an error, which is retried.
const passTimeout = 2 * time.Minute

// A Signal wakes a loop early. Raising it never blocks, and is never missed.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise asks for one more pass.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A Loop repeats one pass.
type Loop struct {
	// Action completes the sentence "cannot ...".
	Action string
	// Interval is the longest wait between passes. With none, the loop waits until it is woken.
	Interval time.Duration
	// Idle may be nil. If it returns true after a pass, IdleInterval takes the place of Interval.
	Idle         func() bool
	IdleInterval time.Duration
	// Wake may be nil.
	Wake Signal
	// Pace is the least time from the start of one pass to the next, unless more work is waiting. So a
	// loop that every batch wakes does the work of many at once, yet is prompt after a quiet spell.
	Pace time.Duration
	// Yields may be nil. While it returns true, the loop rests nine times as long as each pass took, so
	// that storing reports comes first.
	Yields func() bool
	// Pass does a bounded amount of work, and says whether more is waiting.
	Pass func(context.Context) (more bool, err error)
}

// Always is Yields for a pass that holds locks which reports wait for.
func Always() bool { return true }

// Run repeats the pass until ctx ends. A pass that fails is retried with back-off.
func (l Loop) Run(ctx context.Context, log *slog.Logger, checks *health.Registry) {
	heartbeat := checks.Loop(l.Action)
	for {
		var (
			more  bool
			began time.Time
			took  time.Duration
		)
		err := retry.Forever(ctx, log, l.Action, func() (err error) {
			heartbeat()
			ctx, cancel := context.WithTimeout(ctx, passTimeout)
			defer cancel()
			began = time.Now()
			more, err = l.Pass(ctx)
			took = time.Since(began)
			return err
		})
		if err == nil && l.Yields != nil && l.Yields() {
			err = retry.Sleep(ctx, min(9*took, passTimeout/4))
		}
		if err != nil || (!more && !l.wait(ctx, began, heartbeat)) {
			return
		}
	}
}

// wait returns true when the pass after the one that began at a time is due, or false if ctx ends first.
func (l Loop) wait(ctx context.Context, began time.Time, heartbeat func()) bool {
	interval := l.Interval
	if l.Idle != nil && l.Idle() {
		interval = l.IdleInterval
	}
	var due <-chan time.Time
	if interval > 0 {
		due = time.After(interval)
	}
	if !l.await(ctx, due, heartbeat) {
		return false
	}
	if early := l.Pace - time.Since(began); early > 0 && retry.Sleep(ctx, early) != nil {
		return false
	}
	// The coming pass serves whoever has asked for one meanwhile.
	select {
	case <-l.Wake:
	default:
	}
	return true
}

func (l Loop) await(ctx context.Context, due <-chan time.Time, heartbeat func()) bool {
	for ; ; heartbeat() {
		select {
		case <-due:
			return true
		case <-l.Wake:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(health.StuckAfter / 2):
		}
	}
}
