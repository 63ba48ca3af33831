package retry

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

var (
	quiet     = slog.New(slog.DiscardHandler)
	errOutage = errors.New("away")
)

func TestAnOutageIsTriedAtLeastEveryThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits []time.Duration
		last := time.Now()
		err := Forever(t.Context(), quiet, "test", func() error {
			waits = append(waits, time.Since(last))
			last = time.Now()
			if len(waits) < 200 {
				return errOutage
			}
			return nil
		})
		if err != nil || waits[1] > 100*time.Millisecond {
			t.Errorf("got %v, after a first wait of %v", err, waits[1])
		}
		for _, wait := range waits[10:] {
			if wait < time.Second || wait > 3*time.Second {
				t.Errorf("a late wait took %v", wait)
			}
		}
	})
}

func TestOnlyAPermanentErrorOrTheContextEndsIt(t *testing.T) {
	if err := Forever(t.Context(), quiet, "test", func() error { return Permanent(errOutage) }); !errors.Is(err, errOutage) {
		t.Errorf("a permanent error gave %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	err := Forever(ctx, quiet, "test", func() error {
		cancel()
		return errOutage
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled context gave %v", err)
	}
}
