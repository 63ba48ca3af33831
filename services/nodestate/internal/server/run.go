// Package server runs node-state: its consumer, its background loops and its RPCs.
package server

import (
	"context"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/kafka"
	"example.com/muster/services/internal/owner"
	"example.com/muster/services/internal/service"
	"example.com/muster/services/nodestate/internal/store"
)

// Settings are node-state's flags.
type Settings struct {
	owner.Settings
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.Settings.Bind(flags)
	s.BindRepublish(flags)
}

// Run runs until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	o, err := owner.New(env, s.Settings, kafka.Nodes, kafka.Backends)
	if err != nil {
		return err
	}
	rpcs := env.NewGRPCServer()
	musterv1.RegisterNodeStateServiceServer(rpcs, &Server{Owner: o, settings: s, db: env.DB})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	o.Run(ctx, store.Apply, o.RepublishLoop(store.Republish))
	return group.Wait()
}
