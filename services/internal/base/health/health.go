// Package health answers /healthz, which fails only when a restart would help, and /readyz, which
// fails whenever the service cannot do its job.
package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// StuckAfter is far above the deadline of any one step of a loop, so an outage does not reach it.
const StuckAfter = 5 * time.Minute

const checkTimeout = 2 * time.Second

// A Registry collects the checks of one process.
type Registry struct {
	mu          sync.Mutex
	live, ready []check
}

type check struct {
	name string
	run  func(context.Context) error
}

// Ready adds a condition for /readyz.
func (r *Registry) Ready(name string, run func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ready = append(r.ready, check{name, run})
}

// Starting keeps /readyz failing until the function it returns is called.
func (r *Registry) Starting(name string) (started func()) {
	var done atomic.Bool
	r.Ready(name, func(context.Context) error {
		if !done.Load() {
			return errors.New("starting")
		}
		return nil
	})
	return func() { done.Store(true) }
}

// Loop watches a loop, which must call the returned function on every turn, failed ones included.
func (r *Registry) Loop(name string) (heartbeat func()) {
	var last atomic.Pointer[time.Time]
	heartbeat = func() { last.Store(new(time.Now())) }
	heartbeat()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live = append(r.live, check{name, func(context.Context) error {
		if idle := time.Since(*last.Load()); idle > StuckAfter {
			return fmt.Errorf("stuck for %s", idle.Round(time.Second))
		}
		return nil
	}})
	return heartbeat
}

// CheckReady returns everything that keeps the process from being ready.
func (r *Registry) CheckReady(ctx context.Context) error { return r.run(ctx, &r.ready) }

// Mount adds both routes.
func (r *Registry) Mount(mux *http.ServeMux) {
	for route, checks := range map[string]*[]check{"GET /healthz": &r.live, "GET /readyz": &r.ready} {
		mux.HandleFunc(route, func(w http.ResponseWriter, req *http.Request) {
			if err := r.run(req.Context(), checks); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
}

func (r *Registry) run(ctx context.Context, which *[]check) error {
	r.mu.Lock()
	checks := slices.Clone(*which)
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var errs []error
	for _, c := range checks {
		if err := c.run(ctx); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", c.name, err))
		}
	}
	return errors.Join(errs...)
}
