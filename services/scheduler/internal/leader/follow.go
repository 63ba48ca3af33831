package leader

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/muster/services/internal/base/loop"
)

const (
	followEvery, followIdleEvery = time.Second, 30 * time.Second
	// refreshTimeout is the longest that a request waits for a service which the scheduler can do without.
	refreshTimeout = time.Second
)

// A follower is a loop that gives the engine a copy of something that another service owns.
type follower struct {
	wake loop.Signal

	mu sync.Mutex
	// askedAt is when the last fetch that succeeded began.
	askedAt time.Time
	// fetched is closed when the next one has.
	fetched chan struct{}
	// late says that a request has waited for that in vain, so that no other need.
	late bool
}

// Idle says that the engine has no job and no executor, and so has nothing to place or to time.
func (t *Term) Idle() bool { return t.idle.Load() }

// Follow returns a loop that calls fetch every second, and seldom while the term is idle. fetch must Post what it finds.
func (t *Term) Follow(action string, fetch func(context.Context) error) loop.Loop {
	f := &follower{wake: loop.NewSignal(), fetched: make(chan struct{})}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.followers = append(t.followers, f)
	pass := func(ctx context.Context) (bool, error) {
		asked := time.Now()
		err := fetch(ctx)
		if err == nil {
			f.noteFetched(asked)
		}
		return false, err
	}
	return loop.Loop{Action: action, Interval: followEvery, Idle: t.Idle, IdleInterval: followIdleEvery, Wake: f.wake, Pass: pass}
}

func (t *Term) allFollowers() []*follower {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.followers)
}

// Refresh makes an idle term's copies as fresh as a busy one's. Call it before the work of a request.
func (t *Term) Refresh(ctx context.Context) {
	if !t.Idle() {
		return
	}
	var waiting sync.WaitGroup
	for _, f := range t.allFollowers() {
		waiting.Go(func() { f.refresh(ctx) })
	}
	waiting.Wait()
}

// setIdle has the followers return to their usual interval when the term stops being idle.
func (t *Term) setIdle(idle bool) {
	if wasIdle := t.idle.Swap(idle); wasIdle && !idle {
		for _, f := range t.allFollowers() {
			f.wake.Raise()
		}
	}
}

func (f *follower) noteFetched(asked time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.fetched)
	f.askedAt, f.fetched, f.late = asked, make(chan struct{}), false
}

func (f *follower) refresh(ctx context.Context) {
	f.mu.Lock()
	fetched, needless := f.fetched, f.late || time.Since(f.askedAt) < followEvery
	f.mu.Unlock()
	if needless {
		return
	}
	f.wake.Raise()
	select {
	case <-fetched:
	case <-ctx.Done():
	case <-time.After(refreshTimeout):
		f.mu.Lock()
		defer f.mu.Unlock()
		f.late = f.late || f.fetched == fetched
	}
}
