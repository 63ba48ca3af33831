package uplink

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/agent/internal/outbox"
	"example.com/muster/services/internal/base/safetext"
)

const (
	warningBurst    = 10
	warningEvery    = 10 * time.Second
	repeatAfter     = time.Minute
	maxWarningBytes = 2 << 10
)

// ForwardWarnings returns a logger that also queues warnings and errors for the gateway, at a
// limited rate, whenever allowed says so.
func ForwardWarnings(log *slog.Logger, out *outbox.Outbox, allowed func() bool) *slog.Logger {
	limit := &warningLimit{overall: rate.NewLimiter(rate.Every(warningEvery), warningBurst), last: map[string]time.Time{}}
	return slog.New(slog.NewMultiHandler(log.Handler(), &forwarder{out: out, allowed: allowed, limit: limit}))
}

type forwarder struct {
	out     *outbox.Outbox
	allowed func() bool
	limit   *warningLimit
	attrs   []slog.Attr
}

func (f *forwarder) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && f.allowed()
}

func (f *forwarder) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *f
	with.attrs = slices.Concat(f.attrs, attrs)
	return &with
}

func (f *forwarder) WithGroup(string) slog.Handler { return f }

func (f *forwarder) Handle(_ context.Context, r slog.Record) error {
	if !f.limit.allow(r.Message) {
		return nil
	}
	words := []string{r.Message}
	r = r.Clone()
	r.AddAttrs(f.attrs...)
	r.Attrs(func(attr slog.Attr) bool {
		words = append(words, attr.String())
		return true
	})
	text := safetext.Shorten(safetext.Clean(strings.Join(words, " ")), maxWarningBytes)
	body := &operatorpb.LoggingBody{Type: operatorpb.LoggingType_WARNING, Text: text}
	if r.Level >= slog.LevelError {
		body.Type = operatorpb.LoggingType_EXCEPTION
	}
	f.out.Put(outbox.Event, outbox.Slot{}, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_Logging{Logging: body}})
	return nil
}

// A warningLimit keeps one repeated warning from using up the others' turns.
type warningLimit struct {
	mu      sync.Mutex
	overall *rate.Limiter
	last    map[string]time.Time
}

func (l *warningLimit) allow(message string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for old, at := range l.last {
		if time.Since(at) >= repeatAfter {
			delete(l.last, old)
		}
	}
	_, recent := l.last[message]
	if recent || !l.overall.Allow() {
		return false
	}
	l.last[message] = time.Now()
	return true
}
