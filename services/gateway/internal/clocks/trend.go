package clocks

import (
	"bytes"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// A lead is steady once steadyCount bursts have had it, to within steadyWithin. A burst counts once,
	// since messages that were made together also wait together.
	steadyCount  = 3
	steadyWithin = 250 * time.Millisecond
)

// A trend is the messages since the last live one, if they may have come from a clock that was set.
type trend struct {
	// count bursts have had this lead. The first was received at since, and the last at countedAt.
	lead             time.Duration
	since, countedAt time.Time
	count            int
	// jumped says that the first was no sequel to the live messages, as one that is only late would be.
	jumped bool

	// held is the messages themselves, as far as budget allows, which counts bytes.
	held   []Message
	budget *semaphore.Weighted
}

func (t *trend) began() bool { return t.count > 0 }

// add returns for how long the message's lead has been steady.
func (t *trend) add(m Message, jumped bool) time.Duration {
	switch difference := m.lead() - t.lead; {
	case !t.began(), difference > steadyWithin, difference < -maxDelay:
		t.lead = m.lead()
		t.since, t.countedAt = m.Received, m.Received
		t.count, t.jumped = 1, jumped
	case difference >= -steadyWithin:
		if m.Received.Sub(t.countedAt) >= burstGap {
			t.countedAt = m.Received
			t.count++
		}
		if t.count >= steadyCount {
			return m.Received.Sub(t.since)
		}
	}
	return 0
}

func (t *trend) hold(m Message) {
	if t.began() && t.budget.TryAcquire(sizeOf(m)) {
		m.Wire = bytes.Clone(m.Wire)
		t.held = append(t.held, m)
	}
}

func (t *trend) reset() {
	for _, m := range t.held {
		t.budget.Release(sizeOf(m))
	}
	*t = trend{budget: t.budget}
}

func sizeOf(m Message) int64 {
	const overhead = 128
	return int64(len(m.Wire) + len(m.UUID) + overhead)
}
