package intake

import (
	"sync/atomic"
	"time"
)

// A receiptClock never gives the same microsecond twice, nor goes back with the system's clock, so
// receipts break every tie between one gateway's reports.
type receiptClock struct{ last atomic.Int64 }

func (c *receiptClock) next(now time.Time) time.Time {
	for {
		last := c.last.Load()
		next := max(last+1, now.UnixMicro())
		if c.last.CompareAndSwap(last, next) {
			return time.UnixMicro(next).UTC()
		}
	}
}
