// Package nodestate keeps backends and their nodes. It alone decides whether a node exists.
package nodestate

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/nodestate/internal/schema"
	"example.com/muster/services/nodestate/internal/server"
	"example.com/muster/services/registry"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Service:    registry.Get(registry.NodeState),
	Migrations: schema.Migrations(),
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
