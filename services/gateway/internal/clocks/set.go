package clocks

import (
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	musterv1 "example.com/muster/proto/muster/v1"
)

const (
	// heldBytes bounds the messages that all clocks together keep in case they prove to be misdated.
	heldBytes = 16 << 20
	// forgetAfter is how long a clock is kept once its backend is silent.
	forgetAfter = 24 * time.Hour
)

// A Set is every backend's clock. It is safe for concurrent use.
type Set struct {
	maxAhead time.Duration
	budget   *semaphore.Weighted

	mu      sync.Mutex
	clocks  map[string]*entry
	shared  map[string]*musterv1.ClockOffset
	sweptAt time.Time
}

type entry struct {
	clock
	usedAt time.Time
}

// NewSet returns a set in which a timestamp that leads its receipt by over maxAhead is not believed at once.
func NewSet(maxAhead time.Duration) *Set {
	return &Set{maxAhead: maxAhead, budget: semaphore.NewWeighted(heldBytes), clocks: map[string]*entry{}}
}

// Share gives the set the offsets that any gateway has found. With those, a message that is resent
// to another gateway gets the same time there.
func (s *Set) Share(offsets map[string]*musterv1.ClockOffset) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared = offsets
}

// Date says when a backend's message was made, and learns from it.
func (s *Set) Date(backend string, m Message) Dating {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.clocks[backend]
	if e == nil {
		s.sweepLocked(m.Received)
		e = &entry{clock: clock{maxAhead: s.maxAhead, trend: trend{budget: s.budget}}}
		s.clocks[backend] = e
	}
	e.usedAt = m.Received
	if shared := s.shared[backend]; shared != nil && shared.GetFoundAt().AsTime().After(e.foundAt) {
		e.adopt(Offset{Lead: shared.GetOffset().AsDuration(), FoundAt: shared.GetFoundAt().AsTime()})
	}
	return e.date(m)
}

// NoteHoldUp tells a backend's clock that the gateway kept a message waiting, or failed it. The
// messages that are late for that reason must not pass for those of a clock that was set back.
func (s *Set) NoteHoldUp(backend string, from, until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.clocks[backend]; e != nil {
		e.holdUp.extend(from, until)
	}
}

func (s *Set) sweepLocked(now time.Time) {
	if now.Sub(s.sweptAt) < time.Hour {
		return
	}
	s.sweptAt = now
	for backend, e := range s.clocks {
		if now.Sub(e.usedAt) > forgetAfter {
			e.trend.reset()
			delete(s.clocks, backend)
		}
	}
}
