// Package taskfailure keeps task attempts and their outcomes, and fails those whose node is lost.
package taskfailure

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
	"example.com/muster/services/taskfailure/internal/schema"
	"example.com/muster/services/taskfailure/internal/server"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Service:    registry.Get(registry.TaskFailure),
	Migrations: schema.Migrations(),
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
