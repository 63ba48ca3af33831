// Package outbox publishes records that are written in the same transaction as the state they
// describe: at least once, and in order per key.
package outbox

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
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
}

// New returns the outbox in db's schema.
func New(db *database.DB, encoding record.Encoding) *Outbox {
	return &Outbox{DB: db, encoding: encoding, written: loop.NewSignal()}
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
	var tx *Tx
	err := o.DB.InTx(ctx, func(inner pgx.Tx) error {
		tx = &Tx{Tx: database.Tx{Tx: inner, Schema: o.DB.Schema}, Encoding: o.encoding}
		if err := fn(tx); err != nil {
			return err
		}
		for _, r := range tx.rows {
			tx.AfterCommit(o.written.Raise)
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
	for _, fn := range tx.afterCommit {
		fn()
	}
	return nil
}
