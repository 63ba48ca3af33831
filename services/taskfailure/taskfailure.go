// Package taskfailure keeps task attempts and their outcomes, and fails those whose node is lost.
package taskfailure

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/taskfailure/internal/server"
	"example.com/muster/services/taskfailure/internal/store"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Name:         service.TaskFailure,
	Summary:      "Keep the table of task attempts, fail those whose node is lost, and publish task-changes",
	GRPCAddr:     service.DefaultPeerAddrs[service.TaskFailure],
	HTTPAddr:     "127.0.0.1:9104",
	UsesKafka:    true,
	UsesPostgres: true,
	Schema:       "taskfailure",
	Migrations:   store.Migrations(),
	Calls:        []string{service.NodeState},
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
