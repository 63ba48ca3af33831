// Command muster-scheduler places jobs on the fleet.
package main

import (
	"os"
	"runtime/debug"

	"example.com/muster/services/internal/service"
	"example.com/muster/services/scheduler"
)

func main() {
	// Queued jobs are most of the heap and seldom die, so the default would only double the memory.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	service.Main(scheduler.Service)
}
