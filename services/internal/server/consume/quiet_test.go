package consume

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAConsumerIsQuietOnlyLongAfterItsLastRecordWasStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Consumer{metrics: newMetrics(prometheus.NewRegistry())}
		expect := func(when string, want bool) {
			t.Helper()
			if got := c.Quiet(); got != want {
				t.Errorf("Quiet is %v %s", got, when)
			}
		}
		expect("at the start", false)
		c.metrics.setInFlight([]*kgo.Record{{Timestamp: time.Now()}})
		time.Sleep(quietAfter)
		expect("while a batch is held up", false)
		c.metrics.setInFlight(nil)
		expect("once it is stored", false)
		time.Sleep(quietAfter)
		expect("long after that", true)
	})
}
