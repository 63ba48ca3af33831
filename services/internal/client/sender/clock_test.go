package sender

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheClockFollowsTheGatewayAndNotADelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock Clock
		expect := func(ahead time.Duration, samples ...time.Duration) {
			t.Helper()
			for _, sample := range samples {
				clock.Observe(time.Now().Add(sample).Format(time.RFC3339Nano))
				time.Sleep(20 * time.Second)
			}
			if got := time.Until(clock.Now()); got != ahead {
				t.Errorf("the clock is %s ahead, want %s", got, ahead)
			}
		}
		expect(0)
		expect(time.Hour, time.Hour, time.Hour-15*time.Second)
		expect(-time.Hour, -time.Hour, -time.Hour, -time.Hour, -time.Hour)
	})
}
