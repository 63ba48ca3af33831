package command

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// Go's default lets as much garbage gather as there is live memory. That collects a consumer's small
// heap many times a second, and doubles the large one of the scheduler or the agent.
const (
	leastGarbageBytes   = 64 << 20
	leastGarbagePercent = 35
)

var sparing atomic.Bool

// SpareMemory has PaceCollector allow half as much garbage in a small heap. It is for a program that
// is no consumer, and has better uses for the memory.
func SpareMemory() { sparing.Store(true) }

// PaceCollector keeps the garbage collector's percentage suited to the heap, unless GOGC is set.
//
// It polls unless the program is idle. A cleanup would run only once its object was swept, which
// under load is too late: a burst would meet the percentage of a small heap, and grow to many times its size.
func PaceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	go func() {
		var (
			set        int
			allocation = activity{since: time.Now()}
			collection collectionWatch
		)
		for {
			allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
			metrics.Read(allocated)
			idle := allocation.isIdle(allocated[0].Value.Uint64(), time.Now())
			percent := suitablePercent()
			if idle {
				// At Go's default it does no harm to notice a burst late.
				percent = min(percent, 100)
			}
			// Setting it stops the world.
			if percent != set {
				debug.SetGCPercent(percent)
				set = percent
			}
			if idle {
				collection.await(5 * time.Second)
			} else {
				time.Sleep(100 * time.Millisecond)
			}
		}
	}()
}

// An activity tells an idle program by how little it allocates.
type activity struct {
	since     time.Time
	allocated uint64
	idle      bool
}

func (a *activity) isIdle(allocated uint64, now time.Time) bool {
	const idleBytes, idleFor = 8 << 20, 10 * time.Second
	busy := allocated-a.allocated >= idleBytes
	if busy || now.Sub(a.since) >= idleFor {
		*a = activity{since: now, allocated: allocated, idle: !busy}
	}
	return a.idle
}

type collectionWatch struct{ done chan struct{} }

// await returns soon after the next collection, or after the timeout.
func (w *collectionWatch) await(timeout time.Duration) {
	if w.done == nil {
		w.done = make(chan struct{})
		// An object with a pointer never shares its block with one that lives on.
		runtime.AddCleanup(new(*int), func(done chan struct{}) { close(done) }, w.done)
	}
	select {
	case <-w.done:
		w.done = nil
	case <-time.After(timeout):
	}
}

func suitablePercent() int {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	// The collector takes any heap to be at least this large.
	const smallestHeap = 4 << 20
	var live uint64
	for _, s := range samples {
		live += s.Value.Uint64()
	}
	garbage := uint64(leastGarbageBytes)
	if sparing.Load() {
		garbage /= 2
	}
	return max(leastGarbagePercent, int(100*garbage/max(live, smallestHeap)))
}
