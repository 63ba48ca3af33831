package sender

import (
	"slices"
	"sync"
	"time"
)

const keptSamples = 4

// A Clock tells the gateway's time. It runs on the monotonic clock, so setting this host's clock
// does not move it. Until its first sample it tells this host's time.
type Clock struct {
	mu    sync.Mutex
	start time.Time
	// starts holds recent estimates of what the gateway's clock read at start.
	starts []time.Time
}

// Observe takes a time that the gateway has just sent, and ignores one that it cannot read.
func (c *Clock) Observe(gatewayTime string) {
	sent, err := time.Parse(time.RFC3339Nano, gatewayTime)
	if err != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.start.IsZero() {
		c.start = time.Now()
	}
	if len(c.starts) == keptSamples {
		c.starts = c.starts[1:]
	}
	c.starts = append(c.starts, sent.Add(-time.Since(c.start)))
}

// Now goes by the latest of the estimates, since a delay on the way can only make one too early.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.starts) == 0 {
		return time.Now().Round(0)
	}
	return slices.MaxFunc(c.starts, time.Time.Compare).Add(time.Since(c.start))
}
