// Package gateway turns agents' gRPC calls into Kafka records. It keeps no state, so agents go on
// reporting while PostgreSQL and every consumer are down.
package gateway

import (
	"github.com/spf13/pflag"

	"example.com/muster/services/gateway/internal/listener"
	"example.com/muster/services/internal/server/service"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Name:      "gateway",
	Summary:   "Receive agents' reports and write them to Kafka",
	GRPCAddr:  "127.0.0.1:50051",
	HTTPAddr:  "127.0.0.1:9101",
	UsesKafka: true,
	Calls:     []string{service.NodeState, service.Scheduler, service.Apps},
	Bind: func(flags *pflag.FlagSet) service.RunFunc {
		var settings listener.Settings
		settings.Bind(flags)
		return settings.Run
	},
}
