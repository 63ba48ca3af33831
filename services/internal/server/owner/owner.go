// Package owner runs what every service that owns tables has: migrations, a consumer, an outbox
// relay and background loops.
package owner

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

// Settings are the flags that owners have in common.
type Settings struct {
	consume.Settings
	Migrate        bool
	RepublishEvery time.Duration
	// KeepEnded is how long what has ended is remembered after it was last heard of.
	KeepEnded, PruneEvery time.Duration
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.Settings.Bind(flags)
	s.BindSchema(flags)
}

// BindSchema is Bind for an owner that reads no topic.
func (s *Settings) BindSchema(flags *pflag.FlagSet) {
	flags.BoolVar(&s.Migrate, "migrate", true, "migrate the schema at start; if false, wait for the migrate command to do it")
	settings.Duration(flags, &s.KeepEnded, "keep-ended", 30*settings.Day, "how long removed nodes and finished attempts are kept after their last report; longer than the topics keep records")
	settings.Duration(flags, &s.PruneEvery, "prune-every", time.Hour, "how often what is no longer kept is deleted")
}

// BindRepublish declares the flag of owners that have an output topic.
func (s *Settings) BindRepublish(flags *pflag.FlagSet) {
	settings.Duration(flags, &s.RepublishEvery, "republish-every", settings.Day, "how often live state is put on the output topic again")
}

// An Owner is the machinery around one service's rules.
type Owner struct {
	Outbox *outbox.Outbox
	Agenda *Agenda
	// Consumer is nil for an owner that reads no topic.
	Consumer *consume.Consumer

	env      *service.Env
	settings Settings
	producer *kafka.Producer
	relay    *outbox.Relay
	migrated func()
	prepared chan struct{}
	once     sync.Once
}

// New wires an owner up. Nothing runs until Run.
func New(env *service.Env, s Settings) (*Owner, error) {
	if s.KeepEnded <= env.Kafka.Retention {
		return nil, fmt.Errorf("%s must be longer than %s, or a late report could revive what has ended",
			settings.Name("keep-ended"), settings.Name("topic-retention"))
	}
	producer, err := env.Kafka.NewProducer()
	if err != nil {
		return nil, err
	}
	o := &Owner{
		Outbox: outbox.New(env.DB, env.Kafka.Encoding),
		Agenda: NewAgenda(env.DB),
		env:    env, settings: s, producer: producer, migrated: env.AwaitSchema(), prepared: make(chan struct{}),
	}
	deadLetters := env.DeadLetterCounter()
	o.relay = &outbox.Relay{Service: env.Name, Outbox: o.Outbox, Cluster: env.Kafka, Producer: producer, DeadLetters: deadLetters}
	env.Health.Ready(env.Name+" Kafka", producer.Client().Ping)
	if !env.IsConsumer() {
		env.Health.Ready(env.Name+" schema", func(ctx context.Context) error { return env.DB.CheckMigrated(ctx, env.Migrations) })
		return o, nil
	}
	o.Consumer = &consume.Consumer{
		Settings:    s.Settings,
		Service:     env.Name,
		Topics:      env.Reads,
		MaxAhead:    env.MaxAhead,
		Prepare:     o.prepare,
		Cluster:     env.Kafka,
		Admin:       producer.Client(),
		Outbox:      o.Outbox,
		Log:         env.Log,
		DeadLetters: deadLetters,
	}
	o.Consumer.Register(env.Health, env.Metrics)
	return o, nil
}

func (o *Owner) prepare(ctx context.Context) error {
	migrate := o.env.DB.Migrate
	if !o.settings.Migrate {
		migrate = o.env.DB.CheckMigrated
	}
	if err := migrate(ctx, o.env.Migrations); err != nil {
		return err
	}
	o.migrated()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := o.env.Kafka.EnsureTopics(ctx, o.producer.Client(), registry.Topics...); err != nil {
		return err
	}
	o.once.Do(func() { close(o.prepared) })
	return nil
}

// AwaitPrepared returns true once the schema and the topics exist, or false if ctx ends first.
func (o *Owner) AwaitPrepared(ctx context.Context) bool {
	select {
	case <-o.prepared:
		return true
	case <-ctx.Done():
		return false
	}
}

// Run consumes with apply, and runs the loops, until ctx ends.
func (o *Owner) Run(ctx context.Context, apply consume.ApplyFunc, loops ...loop.Loop) {
	if (apply != nil) != o.env.IsConsumer() {
		// Otherwise the service would be ready, and read nothing.
		panic(o.env.Name + " must have both a function that applies batches and topics to read in the registry, or neither")
	}
	defer o.producer.Close()
	o.env.Started()
	var running sync.WaitGroup
	defer running.Wait()
	if o.Consumer != nil {
		o.Consumer.Apply = func(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
			// Chores repair what a gap has lost.
			if slices.ContainsFunc(batch.Reports, func(r report.Report) bool { return r.Gap != nil }) {
				tx.AfterCommit(o.Agenda.Changed.Raise)
			}
			return apply(ctx, tx, batch)
		}
		running.Go(func() { o.Consumer.Run(ctx) })
	} else {
		// It is repeated, since the database may be replaced.
		prepare := loop.Loop{
			Action:   "prepare the schema and topics",
			Interval: 10 * time.Second,
			Pass:     func(ctx context.Context) (bool, error) { return false, o.prepare(ctx) },
		}
		running.Go(func() { prepare.Run(ctx, o.env.Log, o.env.Health) })
	}
	if !o.AwaitPrepared(ctx) {
		return
	}
	running.Go(func() { o.Agenda.Loop().Run(ctx, o.env.Log, o.env.Health) })
	for _, l := range append(loops, o.relay.Loop(), o.Outbox.DepthLoop(o.env.Metrics)) {
		running.Go(func() { l.Run(ctx, o.env.Log, o.env.Health) })
	}
}
