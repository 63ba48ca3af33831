package command

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go's default lets as much garbage gather as there is live memory. That collects a consumer's small
// heap many times a second, and doubles the large one of the scheduler or the agent.
const (
	leastGarbageBytes   = 64 << 20
	leastGarbagePercent = 35
)

// PaceCollector sets the garbage collector's percentage anew after each of its cycles, unless GOGC is set.
func PaceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	// The collector takes any heap to be at least this large.
	const smallestHeap = 4 << 20
	var live uint64
	for _, s := range samples {
		live += s.Value.Uint64()
	}
	debug.SetGCPercent(max(leastGarbagePercent, int(100*leastGarbageBytes/max(live, smallestHeap))))
	// Nothing refers to this pointer, so the next cycle frees it.
	runtime.AddCleanup(new(*byte), func(struct{}) { PaceCollector() }, struct{}{})
}
