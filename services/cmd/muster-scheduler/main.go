// Command muster-scheduler places jobs on the fleet.
package main

import (
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/scheduler"
)

func main() { service.Main(scheduler.Service) }
