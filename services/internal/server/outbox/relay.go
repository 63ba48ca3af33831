package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

const (
	rowsPerPass = 32
	// A replica asks for its turn ever less often, since another keeps its own for as long as Kafka is away.
	shortestWait, longestWait = 10 * time.Millisecond, 500 * time.Millisecond
)

// A Relay moves records from the outbox to Kafka. Every replica runs one, and they take turns.
type Relay struct {
	Service     string
	Outbox      *Outbox
	Cluster     *kafka.Cluster
	Producer    *kafka.Producer
	DeadLetters prometheus.Counter

	// wait is zero unless the last pass found the lock taken.
	wait time.Duration
}

// Loop relays after each of this replica's writes. DepthLoop wakes it for those that another left behind.
func (r *Relay) Loop() loop.Loop {
	return loop.Loop{Action: "publish the outbox", Wake: r.Outbox.written, Pass: r.pass}
}

func (r *Relay) pass(ctx context.Context) (more bool, err error) {
	db := r.Outbox.DB
	var locked bool
	err = db.InSmallTx(ctx, func(tx pgx.Tx) (err error) {
		locked, err = database.Tx{Tx: tx, Schema: db.Schema}.TryLock(ctx, database.RelayLock)
		if err != nil || !locked {
			return err
		}
		ids, records, err := r.oldest(ctx, tx)
		if err != nil || len(ids) == 0 {
			return err
		}
		more = len(ids) == rowsPerPass
		if err := r.publish(ctx, records); err != nil {
			return err
		}
		var deletion pgx.Batch
		// Losing this commit only repeats records.
		deletion.Queue("SET LOCAL synchronous_commit = off")
		deletion.Queue("DELETE FROM "+db.Schema+".outbox WHERE id = ANY($1)", ids)
		return tx.SendBatch(ctx, &deletion).Close()
	})
	if err == nil && !locked {
		// The replica that has the lock may have looked before this one's write.
		r.wait = min(max(shortestWait, 2*r.wait), longestWait)
		return true, retry.Sleep(ctx, r.wait)
	}
	r.wait = 0
	return more, err
}

// oldest reads the first rows of the outbox, and returns their ids and their records in order.
func (r *Relay) oldest(ctx context.Context, q database.Querier) (ids []int64, records []*kgo.Record, err error) {
	var (
		id       int64
		encoding record.Encoding
		packed   []byte
	)
	columns := database.Columns{"id": &id, "encoding": &encoding, "records": &packed}
	query := "SELECT {columns} FROM " + r.Outbox.DB.Schema + ".outbox ORDER BY id LIMIT @limit"
	err = database.ForEach(ctx, q, columns, query, database.Args{"limit": rowsPerPass}, func() error {
		ids = append(ids, id)
		unpacked, err := Unpack(packed)
		for _, u := range unpacked {
			rec := r.Cluster.NewRecord(u.Topic, u.Key, u.Value, encoding)
			record.SetTraceParent(rec, u.Trace)
			records = append(records, rec)
		}
		return err
	})
	return ids, records, err
}

func (r *Relay) publish(ctx context.Context, records []*kgo.Record) error {
	var writes []*kafka.Write
	acked := 0
	awaitAcks := func() error {
		r.Producer.Flush(ctx)
		for ; acked < len(writes); acked++ {
			err := writes[acked].Wait(ctx)
			if kafka.IsRefusal(err) {
				err = r.deadLetter(ctx, records[acked], err)
			}
			if err != nil {
				return fmt.Errorf("write to %s: %w", records[acked].Topic, err)
			}
		}
		return nil
	}
	for _, rec := range records {
		if kafka.TravelsAlone(rec) {
			if err := awaitAcks(); err != nil {
				return err
			}
		}
		writes = append(writes, r.Producer.Start(ctx, rec))
	}
	return awaitAcks()
}

// deadLetter keeps one record that Kafka refuses from blocking all that follow it.
func (r *Relay) deadLetter(ctx context.Context, refused *kgo.Record, cause error) error {
	r.Cluster.Log.Error("Kafka refused a record; raise the topic's max.message.bytes", "topic", refused.Topic, "key", string(refused.Key))
	key, letter := record.DeadLetter(r.Service, refused, fmt.Errorf("Kafka refused it for %s: %w", refused.Topic, cause)) //nolint:staticcheck // Kafka is a name.
	record.Abridge(letter)
	value, err := r.Outbox.encoding.Marshal(letter)
	if err != nil {
		return err
	}
	r.DeadLetters.Inc()
	return r.Producer.Write(ctx, r.Cluster.NewRecord(registry.DeadLettersTopic, key, value, r.Outbox.encoding))
}

// DepthLoop keeps the gauges of what is waiting up to date, and wakes the relay if anything is.
func (o *Outbox) DepthLoop(metrics prometheus.Registerer) loop.Loop {
	depth := promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "muster_outbox_records", Help: "Records waiting to be published.",
	})
	age := promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "muster_outbox_age_seconds", Help: "Age of the oldest record waiting to be published.",
	})
	return loop.Loop{Action: "measure the outbox", Interval: 5 * time.Second, Pass: func(ctx context.Context) (bool, error) {
		var records, seconds float64
		err := database.One(ctx, o.DB, database.Columns{
			"coalesce(sum(count), 0)":                                  &records,
			"coalesce(extract(epoch FROM now() - min(created_at)), 0)": &seconds,
		}, "SELECT {columns} FROM "+o.DB.Schema+".outbox")
		if err == nil {
			depth.Set(records)
			age.Set(seconds)
		}
		if records > 0 {
			o.written.Raise()
		}
		return false, err
	}}
}
