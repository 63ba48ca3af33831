// Package apps keeps long-running applications where they belong, and holds each node's desired state.
package apps

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/apps/internal/schema"
	"example.com/muster/services/apps/internal/server"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Service:    registry.Get(registry.Apps),
	Migrations: schema.Migrations(),
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
