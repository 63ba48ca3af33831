// Package apps keeps long-running applications where they belong, and holds each node's desired state.
package apps

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/apps/internal/server"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/server/service"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Name:         service.Apps,
	Summary:      "Keep applications on the nodes where they belong, and tell each node what it should run",
	GRPCAddr:     service.DefaultPeerAddrs[service.Apps],
	HTTPAddr:     "127.0.0.1:9108",
	UsesKafka:    true,
	UsesPostgres: true,
	Schema:       "apps",
	Migrations:   store.Migrations(),
	Calls:        []string{service.Scheduler},
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
