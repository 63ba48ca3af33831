// Package limits keeps one backend from taking a gateway for itself. A backend that is too fast is
// made to wait, so it loses nothing and no other is slowed.
package limits

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/settings"
)

// forgetAfter is how long a backend with no call open keeps its place.
const forgetAfter = time.Minute

// Settings hold for each replica of the gateway.
type Settings struct {
	Streams, Messages, Bytes, Backends int
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	settings.Int(flags, &s.Streams, "backend-max-streams", 20_000, 1, math.MaxInt32,
		"most streams and calls that one backend may have open")
	settings.Int(flags, &s.Messages, "backend-messages-per-second", 500_000, 1, math.MaxInt32,
		"rate of messages above which a backend is slowed")
	settings.Int(flags, &s.Bytes, "backend-bytes-per-second", 1<<30, 1, math.MaxInt32,
		"rate of bytes above which a backend is slowed")
	settings.Int(flags, &s.Backends, "max-backends", 10_000, 1, math.MaxInt32,
		"most backends that may have called within a minute")
}

// A Table has the backends that are calling. It is safe for concurrent use.
type Table struct {
	// OnDelay, if set before the first call, is told when a backend is made to wait.
	OnDelay func(backend string, from, until time.Time)

	settings Settings
	log      *slog.Logger
	logHit   rate.Sometimes
	hits     *prometheus.CounterVec

	mu       sync.Mutex
	backends map[string]*Share
	sweptAt  time.Time
}

// New returns an empty table.
func New(s Settings, log *slog.Logger, metrics prometheus.Registerer) *Table {
	t := &Table{
		settings: s,
		log:      log,
		logHit:   rate.Sometimes{Interval: 10 * time.Second},
		backends: map[string]*Share{},
		hits: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "muster_gateway_limited_total",
			Help: "Calls refused and messages delayed by a limit on backends.",
		}, []string{"limit"}),
	}
	for _, limit := range []string{"backends", "streams", "rate"} {
		t.hits.WithLabelValues(limit)
	}
	return t
}

// A Share is one backend's allowance, which all its calls draw on.
type Share struct {
	table           *Table
	backend         string
	messages, bytes *rate.Limiter
	// The table's lock guards these.
	open     int
	closedAt time.Time
}

// Open admits a call, which must Close the share. A refusal is UNAVAILABLE, the one code on which
// OSMO's clients keep what they have queued.
func (t *Table) Open(backend string) (*Share, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.backends[backend]
	if s == nil {
		t.sweepLocked()
		if len(t.backends) >= t.settings.Backends {
			t.hit("backends", backend)
			return nil, status.Errorf(codes.Unavailable,
				"the gateway already serves %d backends, which is its --max-backends", t.settings.Backends)
		}
		perSecond := func(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n), n) }
		s = &Share{table: t, backend: backend, messages: perSecond(t.settings.Messages), bytes: perSecond(t.settings.Bytes)}
		t.backends[backend] = s
	}
	if s.open >= t.settings.Streams {
		t.hit("streams", backend)
		return nil, status.Errorf(codes.Unavailable,
			"backend %q has %d calls open, which is the gateway's --backend-max-streams", backend, s.open)
	}
	s.open++
	return s, nil
}

func (t *Table) sweepLocked() {
	now := time.Now()
	if now.Sub(t.sweptAt) >= time.Second {
		t.sweptAt = now
		maps.DeleteFunc(t.backends, func(_ string, s *Share) bool { return s.open == 0 && now.Sub(s.closedAt) > forgetAfter })
	}
}

func (t *Table) hit(limit, backend string) {
	t.hits.WithLabelValues(limit).Inc()
	t.logHit.Do(func() { t.log.Warn("a backend has reached a limit", "backend", backend, "limit", limit) })
}

// Backend is whose share it is.
func (s *Share) Backend() string { return s.backend }

// Close ends one call.
func (s *Share) Close() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	s.open--
	s.closedAt = time.Now()
}

// Pace waits until the backend may send a message of this size.
func (s *Share) Pace(ctx context.Context, size int) error {
	now := time.Now()
	delay := s.messages.ReserveN(now, 1).DelayFrom(now)
	// A message may be more than a second's worth, which is the most that can be reserved at once.
	for most := s.table.settings.Bytes; size > 0; size -= most {
		delay = max(delay, s.bytes.ReserveN(now, min(size, most)).DelayFrom(now))
	}
	if delay == 0 {
		return nil
	}
	s.table.hit("rate", s.backend)
	if s.table.OnDelay != nil {
		s.table.OnDelay(s.backend, now, now.Add(delay))
	}
	return status.FromContextError(retry.Sleep(ctx, delay)).Err()
}
