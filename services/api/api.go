// Package api serves people and programs, over gRPC and HTTP. It reads the owners' published
// views, and sends commands to the owners.
package api

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/api/internal/server"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Service: registry.Get(registry.API),
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
