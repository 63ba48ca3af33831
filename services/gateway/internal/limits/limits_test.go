package limits

import (
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func newTable(s Settings) *Table {
	return New(s, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
}

func open(t testing.TB, table *Table, backend string) *Share {
	t.Helper()
	share, err := table.Open(backend)
	if err != nil {
		t.Fatal(err)
	}
	return share
}

func TestABackendIsHeldToItsRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable(Settings{Streams: 1, Messages: 10, Bytes: 1000, Backends: 10})
		heldUp := map[string]time.Duration{}
		table.OnDelay = func(backend string, from, until time.Time) { heldUp[backend] += until.Sub(from) }
		// The first second's worth is free.
		for backend, c := range map[string]struct {
			messages, size int
			want           time.Duration
		}{"quiet": {10, 100, 0}, "many": {30, 1, 2 * time.Second}, "large": {2, 2500, 4 * time.Second}} {
			began := time.Now()
			for range c.messages {
				// Calling anew does not buy a new allowance.
				share := open(t, table, backend)
				if err := share.Pace(t.Context(), c.size); err != nil {
					t.Fatal(err)
				}
				share.Close()
			}
			if took := time.Since(began).Round(time.Millisecond); took != c.want || heldUp[backend].Round(time.Millisecond) != c.want {
				t.Errorf("%s took %v, and OnDelay heard of %v, want %v", backend, took, heldUp[backend], c.want)
			}
		}
	})
}

func TestNamesAreBoundedAndIdleOnesForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable(Settings{Streams: 1, Messages: 1, Bytes: 1, Backends: 2})
		open(t, table, "busy")
		open(t, table, "idle").Close()
		if _, err := table.Open("third"); err == nil {
			t.Error("a third backend was let in")
		}
		time.Sleep(2 * forgetAfter)
		open(t, table, "third")
		if _, err := table.Open("fourth"); err == nil {
			t.Error("a backend with a call open was forgotten")
		}
	})
}

func BenchmarkPace(b *testing.B) {
	share := open(b, newTable(Settings{Streams: 1, Messages: math.MaxInt32, Bytes: math.MaxInt32, Backends: 1}), "b")
	for b.Loop() {
		_ = share.Pace(b.Context(), 1)
	}
}
