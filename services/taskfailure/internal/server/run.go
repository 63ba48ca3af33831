// Package server runs task-failure: its consumer and its background loops.
package server

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	"example.com/muster/services/internal/kafka"
	"example.com/muster/services/internal/loop"
	"example.com/muster/services/internal/owner"
	"example.com/muster/services/internal/service"
	"example.com/muster/services/taskfailure/internal/store"
)

// Settings are task-failure's flags.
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
	o, err := owner.New(env, s.Settings, kafka.Tasks, kafka.NodeChanges)
	if err != nil {
		return err
	}
	tables := store.Store{Doubts: loop.NewSignal()}
	catchUp := func(ctx context.Context) error { return o.Consumer.CatchUp(ctx, kafka.Tasks) }
	// The interval picks up the doubts of a replica that died before it could settle them.
	judge := loop.Loop{Action: "judge losses", Interval: time.Second, Wake: tables.Doubts, Pass: func(ctx context.Context) (bool, error) {
		return store.Judge(ctx, o.Outbox, catchUp)
	}}
	o.Run(ctx, tables.Apply, judge, o.RepublishLoop(store.Republish))
	return nil
}
