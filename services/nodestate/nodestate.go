// Package nodestate keeps backends and their nodes. It is the only judge of whether a node exists.
package nodestate

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/nodestate/internal/server"
	"example.com/muster/services/nodestate/internal/store"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Name:         service.NodeState,
	Summary:      "Keep the tables of backends and nodes, and publish node-changes",
	GRPCAddr:     service.DefaultPeerAddrs[service.NodeState],
	HTTPAddr:     "127.0.0.1:9102",
	UsesKafka:    true,
	UsesPostgres: true,
	Schema:       "nodestate",
	Migrations:   store.Migrations(),
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings server.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
