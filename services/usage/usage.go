// Package usage keeps what each node's pods request, and the history of the fleet's GPUs.
package usage

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/pflag"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
	"example.com/muster/services/usage/internal/current"
	"example.com/muster/services/usage/internal/history"
	"example.com/muster/services/usage/internal/schema"
)

// Service is for Muster's own binaries.
var Service = service.Definition{
	Service:    registry.Get(registry.Usage),
	Migrations: schema.Migrations(),
	Bind:       bind,
}

func bind(flags *pflag.FlagSet) service.RunFunc {
	var (
		common            owner.Settings
		keep, rollUpEvery time.Duration
	)
	common.Bind(flags)
	settings.Duration(flags, &keep, "keep-history", 400*settings.Day, "how long history is kept")
	settings.Duration(flags, &rollUpEvery, "roll-up-every", time.Minute,
		"how often the history of GPUs is rolled up, and changes of pool are noticed")
	return func(ctx context.Context, env *service.Env) error {
		o, err := owner.New(env, common)
		if err != nil {
			return err
		}
		nodeState := musterv1.NewTimelineServiceClient(env.Peers[registry.NodeState])
		taskFailure := musterv1.NewTaskFailureServiceClient(env.Peers[registry.TaskFailure])
		ledger := history.Store{Outbox: o.Outbox, NodeState: nodeState, TaskFailure: taskFailure, Keep: keep}
		enter := loop.Loop{
			Action: "enter use in the history",
			Wake:   loop.NewSignal(),
			Pace:   time.Second,
			Yields: o.Consumer.Busy,
			Pass:   ledger.Enter,
		}
		// It polls as well, since a late report can change a node's past and leave nothing to publish.
		follow := loop.Loop{
			Action:       "follow nodes' timelines",
			Interval:     time.Second,
			Idle:         o.Consumer.Quiet,
			IdleInterval: 10 * time.Second,
			Wake:         loop.NewSignal(),
			Pace:         time.Second,
			Pass:         ledger.Follow,
		}
		applyAndWake := func(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
			if len(batch.Reports)+len(batch.TaskChanges) > 0 {
				tx.AfterCommit(enter.Wake.Raise)
			}
			if len(batch.NodeChanges) > 0 {
				tx.AfterCommit(follow.Wake.Raise)
			}
			return apply(ctx, tx, batch)
		}
		o.Run(ctx, applyAndWake,
			o.Agenda.When(history.EnterDue, enter),
			follow,
			o.ChoreLoop(owner.Chore{Name: "follow pools", Period: rollUpEvery, Step: ledger.FollowPools}),
			o.ChoreLoop(owner.Chore{Name: "reconcile running tasks", Period: history.ReconcileEvery, Step: ledger.Reconcile}),
			o.ChoreLoop(owner.Chore{Name: "roll up", Period: rollUpEvery, Step: ledger.RollUp}),
			o.PruneLoop(slices.Concat(current.Sweeps, ledger.Sweeps())...))
		return nil
	}
}

func apply(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
	history.Enqueue(tx, batch)
	return current.Apply(ctx, tx, batch)
}
