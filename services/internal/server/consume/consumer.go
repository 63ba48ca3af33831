// Package consume is the loop that every owner runs: poll a batch, write it in one transaction,
// then commit the offsets.
//
// The transaction also advances a position per partition in the owner's schema. A consumer starts
// from the earlier of that position and its group's offset, so rewinding the group replays records,
// and restoring the database does too. Bad data is dead-lettered; an outage is retried without end.
//
// Records that Kafka has lost are a gap, which is recorded and announced so that they are sent again. A
// log can lose its start to retention, its tail to a broker's failure, or everything with its topic.
package consume

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

// A Batch holds decoded records, each partition's in order. It may repeat earlier ones.
type Batch struct {
	Reports       []report.Report
	NodeChanges   []fleet.NodeChange
	TaskChanges   []*musterv1.TaskChange
	DeviceChanges []*musterv1.DeviceChange
}

// An ApplyFunc writes a batch to an owner's tables. It may be called again with the same batch.
type ApplyFunc func(context.Context, *outbox.Tx, Batch) error

// Settings tune a consumer.
type Settings struct {
	BatchRecords, Writers int
	SessionTimeout        time.Duration
	// GatherFor is how long a steady trickle of records is left to gather into one batch. It is no flag.
	GatherFor time.Duration
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	settings.Int(flags, &s.BatchRecords, "batch-records", 2000, 1, 100_000, "most records written in one transaction")
	settings.Int(flags, &s.Writers, "writers", 2, 1, 48, "most transactions at once, each on partitions of its own, while there is a backlog")
	settings.Duration(flags, &s.SessionTimeout, "group-session-timeout", 15*time.Second, "silence after which Kafka gives a replica's partitions to the others")
}

// A Consumer is one replica's member of its service's group.
type Consumer struct {
	Settings
	Service  string
	Topics   []registry.Topic
	Apply    ApplyFunc
	MaxAhead time.Duration
	// Prepare runs before each joining of the group, since the database may have been replaced.
	Prepare func(context.Context) error

	Cluster *kafka.Cluster
	// Admin is for requests outside the group.
	Admin       *kgo.Client
	Outbox      *outbox.Outbox
	Log         *slog.Logger
	DeadLetters prometheus.Counter

	metrics   *metrics
	heartbeat func()
	joined    atomic.Bool
	busy      atomic.Bool
	// awaited is raised when someone waits for records that have yet to be stored.
	awaited loop.Signal
}

// Busy says whether records are coming faster than one writer would store them.
func (c *Consumer) Busy() bool { return c.busy.Load() }

// Register adds the consumer's checks and metrics. Call it before Run.
func (c *Consumer) Register(checks *health.Registry, registerer prometheus.Registerer) {
	c.awaited = loop.NewSignal()
	c.metrics = newMetrics(registerer)
	c.heartbeat = checks.Loop(c.Service + " consumer")
	checks.Ready(c.Service+" consumer", func(context.Context) error {
		if !c.joined.Load() {
			return errors.New("not reading from Kafka")
		}
		return nil
	})
}

// Run consumes until ctx ends.
//
// After anything unexpected, such as a restored database or a replaced topic, it leaves the group and
// joins again. Joining works out afresh where each partition should be read from.
func (c *Consumer) Run(ctx context.Context) {
	_ = retry.Forever(ctx, c.Log, "consume", func() error {
		c.heartbeat()
		defer c.joined.Store(false)
		s, err := c.join(ctx)
		if err != nil {
			return err
		}
		defer s.close()
		return s.run(ctx)
	})
}
