package health_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/base/loop"
)

func TestOnlyAStuckLoopFailsHealthz(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var checks health.Registry
		mux := http.NewServeMux()
		checks.Mount(mux)
		expect := func(route string, code int, body string) {
			t.Helper()
			answer := httptest.NewRecorder()
			mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, route, nil))
			if answer.Code != code || !strings.Contains(answer.Body.String(), body) {
				t.Errorf("%s answered %d %q, want %d with %q", route, answer.Code, answer.Body, code, body)
			}
		}
		run := func(action string, interval time.Duration, pass func(context.Context) error) {
			l := loop.Loop{Action: action, Interval: interval, Pass: func(ctx context.Context) (bool, error) { return false, pass(ctx) }}
			go l.Run(t.Context(), slog.New(slog.DiscardHandler), &checks)
		}
		silentServer := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

		checks.Ready("database", silentServer)
		run("idle", 24*time.Hour, func(context.Context) error { return nil })
		run("be refused", time.Second, func(context.Context) error { return errors.New("refused") })
		run("time out", time.Second, silentServer)
		time.Sleep(3 * health.StuckAfter)
		expect("/healthz", http.StatusOK, "ok")
		expect("/readyz", http.StatusServiceUnavailable, "database")

		release := make(chan struct{})
		run("hang", time.Second, func(context.Context) error { <-release; return nil })
		time.Sleep(health.StuckAfter + time.Second)
		expect("/healthz", http.StatusServiceUnavailable, "hang: stuck")

		close(release)
		time.Sleep(2 * time.Second)
		expect("/healthz", http.StatusOK, "ok")
	})
}
