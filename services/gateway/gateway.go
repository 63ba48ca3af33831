// Package gateway turns agents' gRPC calls into Kafka records. It keeps no state, so agents go on
// reporting while PostgreSQL and every consumer are down.
//
// A report's path: gate admits the call, reports reads it, and intake writes it to Kafka. Start at
// internal/server, which wires those and the other subjects together.
package gateway

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/gateway/internal/server"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Service: registry.Get(registry.Gateway),
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
