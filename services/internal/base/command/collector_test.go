package command

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

var garbage []byte

func TestTheCollectorsPaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	awaitPercent := func(least, most uint64) {
		t.Helper()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
			garbage = make([]byte, 1<<20) // An idle program keeps Go's default.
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

func TestAProgramIsIdleAfterAQuietSpellAndUntilABurst(t *testing.T) {
	began := time.Now()
	a := activity{since: began}
	for _, step := range []struct {
		second    time.Duration
		megabytes uint64
		idle      bool
	}{{1, 1, false}, {9, 9, false}, {18, 10, false}, {19, 11, true}, {24, 13, true}, {25, 30, false}, {26, 30, false}} {
		if got := a.isIdle(step.megabytes<<20, began.Add(step.second*time.Second)); got != step.idle {
			t.Errorf("got %v at %+v", got, step)
		}
	}
}

func TestACollectionEndsTheWaitForOne(t *testing.T) {
	var watch collectionWatch
	watch.await(0)
	runtime.GC()
	watch.await(time.Minute)
	if watch.done != nil {
		t.Error("the wait ran out")
	}
}
