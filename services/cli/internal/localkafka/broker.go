// Package localkafka embeds a Kafka-compatible broker, franz-go's kfake, for the
// trial mode. It keeps its data across restarts and kills, but is no stand-in for
// Apache Kafka in production or in tests of speed and failure. After a kill it
// forgets which batches it has seen, so a producer's retry may be stored twice.
package localkafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/internal/base/loop"
)

const (
	maxBatchBytes = 8 << 20
	// retainedBytes is per partition. It is small because a start after a kill
	// reads every partition into memory.
	retainedBytes = 64 << 20
	// segmentBytes is the unit in which disk space is given back.
	segmentBytes = 8 << 20

	never = 100 * 365 * 24 * time.Hour
)

// TopicConfigs are the settings that topics on this broker must be created with.
// Records are kept by size, not by time: a partition that retention has emptied
// restarts at offset 0, and its groups would then skip new records.
var TopicConfigs = map[string]string{
	"cleanup.policy":  "delete", // a kill during compaction loses the partition
	"retention.ms":    "-1",
	"retention.bytes": strconv.Itoa(retainedBytes),
	"segment.bytes":   strconv.Itoa(segmentBytes),
}

// brokerConfigs extend the same care to topics and groups that users create.
var brokerConfigs = map[string]string{
	"default.replication.factor": "1",
	"log.retention.ms":           "-1",
	"log.retention.bytes":        strconv.Itoa(retainedBytes),
	"log.segment.bytes":          strconv.Itoa(segmentBytes),
	"message.max.bytes":          strconv.Itoa(maxBatchBytes),
	"log.cleaner.backoff.ms":     strconv.FormatInt(never.Milliseconds(), 10),
	"offsets.retention.minutes":  strconv.Itoa(int(never.Minutes())),
}

// Broker is a running broker on a loopback port.
type Broker struct {
	addr    string
	room    *gate
	writing loop.Signal
	close   func()
}

// Start serves the data kept in dir, creating it on first use. ctx bounds only
// the start, so that the broker is still there while its clients shut down.
//
// A record is deleted only after the readers of its topic, and any other group
// that has begun to read that topic, have committed it.
func Start(ctx context.Context, dir string, log *slog.Logger, readers ...Reader) (*Broker, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the embedded broker's folder: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "owner.lock"))
	locked, err := lock.TryLock()
	switch {
	case err != nil:
		return nil, fmt.Errorf("lock the embedded broker's folder: %w", err)
	case !locked:
		return nil, fmt.Errorf("%s is in use by another Muster; stop that one or choose another data folder", dir)
	}
	cluster, err := open(filepath.Join(dir, "data"), log)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the embedded broker in %s: %w", dir, err), lock.Close())
	}

	addr := cluster.ListenAddrs()[0]
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.MetadataMinAge(time.Second), kgo.DisableClientMetrics())
	if err != nil {
		cluster.Close()
		return nil, errors.Join(err, lock.Close())
	}
	trimmer := &retention{
		cluster: cluster, admin: kadm.NewClient(client), readers: readers, room: &gate{}, log: log, warned: map[string]bool{},
		writing: loop.NewSignal(),
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var trimming sync.WaitGroup
	trimming.Go(func() { trimmer.run(ctx) })
	return &Broker{
		addr:    addr,
		room:    trimmer.room,
		writing: trimmer.writing,
		close: sync.OnceFunc(func() {
			stop()
			trimming.Wait() // kfake's methods hang on a closed cluster
			client.Close()
			cluster.Close()
			if err := lock.Close(); err != nil {
				log.Warn("could not unlock the embedded broker's folder", "error", err)
			}
		}),
	}, nil
}

// Addr is the broker's HOST:PORT.
func (b *Broker) Addr() string { return b.addr }

// AwaitRoom returns once no reader has a full partition left to read. Call it before writing new
// work, and never for what a reader itself writes, which could wait for that same reader.
func (b *Broker) AwaitRoom(ctx context.Context) error {
	b.writing.Raise()
	return b.room.wait(ctx)
}

// Close stops the broker and releases its folder. It may be called repeatedly.
func (b *Broker) Close() { b.close() }

func open(data string, log *slog.Logger) (*kfake.Cluster, error) {
	// kfake remembers group members across a clean restart. They cannot return, as
	// the port changes, and would hold their groups up until they time out.
	if err := os.RemoveAll(filepath.Join(data, "session_state.json")); err != nil {
		return nil, err
	}
	return kfake.NewCluster(
		kfake.NumBrokers(1),
		kfake.DataDir(data),
		kfake.SyncWrites(),
		kfake.BrokerConfigs(brokerConfigs),
		kfake.GroupMinSessionTimeout(time.Second),
		kfake.WithLogger(logger{log}),
	)
}

// logger passes on kfake's warnings and errors; the rest is a line for each request.
type logger struct{ log *slog.Logger }

func (l logger) Logf(level kfake.LogLevel, format string, args ...any) {
	if level == kfake.LogLevelError || level == kfake.LogLevelWarn {
		l.log.Warn("embedded broker: " + fmt.Sprintf(format, args...))
	}
}
