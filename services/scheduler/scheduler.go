// Package scheduler queues jobs, and leases them to executors.
package scheduler

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
	"example.com/muster/services/scheduler/internal/schema"
	"example.com/muster/services/scheduler/internal/server"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Service:    registry.Get(registry.Scheduler),
	Migrations: schema.Migrations(),
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
