package command

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestTheCollectorsPaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	awaitPercent := func(least, most uint64) {
		t.Helper()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
			metrics.Read(percent)
			if got := percent[0].Value.Uint64(); got >= least && got <= most {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("the percentage stays at %d, want %d to %d", got, least, most)
			}
		}
	}
	PaceCollector()
	awaitPercent(800, 1600)
	large := make([]byte, 256<<20)
	awaitPercent(35, 35)
	runtime.KeepAlive(large)
	awaitPercent(800, 1600)
}
