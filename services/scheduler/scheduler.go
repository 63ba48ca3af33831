// Package scheduler queues jobs, and leases them to executors.
package scheduler

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/scheduler/internal/server"
	"example.com/muster/services/scheduler/internal/store"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Name:         service.Scheduler,
	Summary:      "Queue jobs, place them on nodes, and run them again when a node is lost",
	GRPCAddr:     service.DefaultPeerAddrs[service.Scheduler],
	HTTPAddr:     "127.0.0.1:9107",
	UsesKafka:    true,
	UsesPostgres: true,
	Schema:       "scheduler",
	Migrations:   store.Migrations(),
	Calls:        []string{service.NodeState, service.TaskFailure},
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
