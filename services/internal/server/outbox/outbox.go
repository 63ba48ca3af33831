// Package outbox publishes records that are written in the same transaction as the state they
// describe: at least once, and in order per key.
package outbox

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// An Outbox is an owner's way to write.
type Outbox struct {
	DB       *database.DB
	encoding record.Encoding
	written  loop.Signal
	// pace limits how often routine records wake the relay. wakeIsDue is set while they wait for it.
	pace      *rate.Limiter
	wakeIsDue atomic.Bool
}

// routineEvery lets a steady trickle of routine records gather. Each pass of the relay costs a
// transaction, a write to every partition, and a batch in every reader.
const routineEvery, routineBurst = 100 * time.Millisecond, 3

// New returns the outbox in db's schema.
func New(db *database.DB, encoding record.Encoding) *Outbox {
	return &Outbox{DB: db, encoding: encoding, written: loop.NewSignal(), pace: rate.NewLimiter(rate.Every(routineEvery), routineBurst)}
}

// A Tx is a transaction that can also publish.
type Tx struct {
	database.Tx
	Encoding    record.Encoding
	rows        []*row
	scratch     []byte
	afterCommit []func()
	// Traces holds, by key, the trace that records published under that key continue.
	Traces map[string]string
	// Routine says that what is published can wait a moment while the outbox is busy.
	Routine bool
	// Last holds statements whose effects the transaction does not read. They are sent together, just before the commit.
	Last pgx.Batch
}

// Publish queues a record. To keep a key's records in order, hold the key's lock.
func (tx *Tx) Publish(topic registry.Topic, key string, m proto.Message) error {
	if len(tx.rows) == 0 || tx.rows[len(tx.rows)-1].full() {
		tx.rows = append(tx.rows, newRow())
	}
	payload, err := tx.Encoding.Append(tx.scratch[:0], m)
	if err != nil {
		return fmt.Errorf("encode a record for %s: %w", topic, err)
	}
	tx.scratch = payload
	tx.rows[len(tx.rows)-1].add(Record{Topic: topic, Key: key, Trace: tx.Traces[key], Value: payload})
	return nil
}

// AfterCommit runs fn if the transaction commits.
func (tx *Tx) AfterCommit(fn func()) { tx.afterCommit = append(tx.afterCommit, fn) }

// InTx runs fn in a transaction, perhaps more than once.
func (o *Outbox) InTx(ctx context.Context, fn func(*Tx) error) error {
	return o.inTx(ctx, o.DB.InTx, fn)
}

// InSmallTx is InTx for the work that database.DB.InSmallTx is for.
func (o *Outbox) InSmallTx(ctx context.Context, fn func(*Tx) error) error {
	return o.inTx(ctx, o.DB.InSmallTx, fn)
}

func (o *Outbox) inTx(ctx context.Context, run func(context.Context, func(pgx.Tx) error) error, fn func(*Tx) error) error {
	var tx *Tx
	err := run(ctx, func(inner pgx.Tx) error {
		tx = &Tx{Tx: database.Tx{Tx: inner, Schema: o.DB.Schema}, Encoding: o.encoding}
		if err := fn(tx); err != nil {
			return err
		}
		for _, r := range tx.rows {
			tx.Last.Queue("INSERT INTO "+o.DB.Schema+".outbox (encoding, count, records) VALUES (@encoding, @count, @records)",
				database.Args{"encoding": string(tx.Encoding), "count": r.count, "records": r.pack()})
		}
		if tx.Last.Len() == 0 {
			return nil
		}
		return tx.SendBatch(ctx, &tx.Last).Close()
	})
	if err != nil {
		return err
	}
	if len(tx.rows) > 0 {
		o.wakeRelay(tx.Routine)
	}
	for _, fn := range tx.afterCommit {
		fn()
	}
	return nil
}

func (o *Outbox) wakeRelay(routine bool) {
	if !routine {
		o.written.Raise()
	} else if o.wakeIsDue.CompareAndSwap(false, true) {
		time.AfterFunc(o.pace.Reserve().Delay(), func() {
			o.wakeIsDue.Store(false)
			o.written.Raise()
		})
	}
}
