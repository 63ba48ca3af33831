// Package api serves people and programs, over gRPC and HTTP. It reads the owners' published
// views, and sends commands to the owners.
package api

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/api/internal/server"
	"example.com/muster/services/internal/server/service"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Name:          "api",
	Summary:       "Serve the fleet's nodes and tasks over HTTP and gRPC",
	GRPCAddr:      "127.0.0.1:9205",
	HTTPAddr:      "127.0.0.1:8080",
	UsesPostgres:  true,
	InspectsKafka: true,
	ServesAPI:     true,
	Calls:         []string{service.NodeState, service.TaskFailure, service.Scheduler, service.Apps},
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
