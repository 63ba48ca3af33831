// Package usage keeps what each node's pods request.
package usage

import (
	"context"

	"github.com/spf13/pflag"

	"example.com/muster/services/internal/kafka"
	"example.com/muster/services/internal/owner"
	"example.com/muster/services/internal/service"
	"example.com/muster/services/usage/internal/store"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Name:         "usage",
	Summary:      "Keep the table of what is in use on each node",
	HTTPAddr:     "127.0.0.1:9103",
	UsesKafka:    true,
	UsesPostgres: true,
	Schema:       "usage",
	Migrations:   store.Migrations(),
	Bind:         bind,
}

func bind(flags *pflag.FlagSet) service.RunFunc {
	var settings owner.Settings
	settings.Bind(flags)
	return func(ctx context.Context, env *service.Env) error {
		o, err := owner.New(env, settings, kafka.Usage, kafka.NodeChanges)
		if err != nil {
			return err
		}
		o.Run(ctx, store.Apply, o.PruneLoop(store.Sweeps...))
		return nil
	}
}
