package intake

import (
	"testing"
	"time"
)

func TestReceiptsRiseStrictlyWhenTheClockDoesNot(t *testing.T) {
	var clock receiptClock
	now := time.UnixMicro(1_000_000)
	for i, c := range []struct {
		clock time.Time
		want  int64
	}{{now, 1_000_000}, {now, 1_000_001}, {now.Add(-time.Second), 1_000_002}, {now.Add(time.Second), 2_000_000}} {
		if got := clock.next(c.clock).UnixMicro(); got != c.want {
			t.Errorf("receipt %d is %d, want %d", i, got, c.want)
		}
	}
}
