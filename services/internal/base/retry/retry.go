// Package retry waits out outages.
package retry

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 50 * time.Millisecond
	// Short, so that work resumes soon after an outage ends.
	longestDelay = 3 * time.Second
)

// Forever calls attempt until it succeeds or ctx ends, and returns only ctx's error.
func Forever(ctx context.Context, log *slog.Logger, action string, attempt func() error) error {
	for delay := firstDelay; ; delay = min(2*delay, longestDelay) {
		began := time.Now()
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Since(began) > 10*longestDelay {
			delay = firstDelay
		}
		log.Warn("cannot "+action+"; will retry", "error", err)
		if err := Sleep(ctx, delay/2+rand.N(delay/2)); err != nil {
			return err
		}
	}
}

// Sleep waits for d, or returns ctx's error as soon as it ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
