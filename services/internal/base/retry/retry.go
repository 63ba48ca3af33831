// Package retry waits out outages.
package retry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// healthyFor is how long an attempt must have run for its failure to count as a new outage.
const healthyFor = 30 * time.Second

// NewDelays returns the waits between tries. They are random, so that a server's clients do not all
// return at once. They grow from 40 ms to at most 3 s, so that work resumes soon after an outage.
func NewDelays() backoff.BackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     40 * time.Millisecond,
		RandomizationFactor: 0.5,
		Multiplier:          2,
		MaxInterval:         2 * time.Second,
	}
}

// Permanent marks an error that trying again cannot cure.
func Permanent(err error) error { return backoff.Permanent(err) }

// Forever calls attempt until it succeeds, ctx ends, or it returns a Permanent error. action
// completes the logged sentence "cannot ...".
func Forever(ctx context.Context, log *slog.Logger, action string, attempt func() error) error {
	delays := NewDelays()
	for {
		began := time.Now()
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if permanent, ok := errors.AsType[*backoff.PermanentError](err); ok {
			return permanent.Err
		}
		if time.Since(began) > healthyFor {
			delays.Reset()
		}
		log.Warn("cannot "+action+"; will retry", "error", err)
		if err := Sleep(ctx, delays.NextBackOff()); err != nil {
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
