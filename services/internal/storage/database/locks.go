package database

import (
	"context"
	"hash/crc32"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/storage/kafka"
)

// Writers lock stripes of keys rather than rows, which also covers rows that do not exist yet.
// Stripes use Kafka's hash, so with any partition count that divides 48, replicas that own
// different partitions never wait for each other.
const stripes = 48

// Locks that are not stripes.
const (
	migrationLock = -1 - iota
	// RelayLock is held by the replica that is publishing the outbox.
	RelayLock
)

// A Tx is a transaction in one owner's schema.
type Tx struct {
	pgx.Tx
	Schema string
}

func lockSpace(schema string) int32 { return int32(crc32.ChecksumIEEE([]byte("muster." + schema))) }

// Lock keeps other writers away from the keys until the transaction ends. Every writer locks once,
// before it reads, and stripes are taken in rising order, so writers cannot deadlock.
func (tx Tx) Lock(ctx context.Context, keys []string) error {
	var wanted [stripes]bool
	for _, key := range keys {
		wanted[kafka.PartitionOf(key, stripes)] = true
	}
	return tx.lockStripes(ctx, func(stripe int) bool { return wanted[stripe] })
}

// LockAll is Lock for every possible key.
func (tx Tx) LockAll(ctx context.Context) error {
	return tx.lockStripes(ctx, func(int) bool { return true })
}

func (tx Tx) lockStripes(ctx context.Context, wanted func(int) bool) error {
	var ids []int32
	for stripe := range stripes {
		if wanted(stripe) {
			ids = append(ids, int32(stripe))
		}
	}
	_, err := tx.Exec(ctx, `SELECT count(pg_advisory_xact_lock($1, id)) FROM unnest($2::int[]) id`, lockSpace(tx.Schema), ids)
	return err
}

// TryLock takes one of the named locks until the transaction ends, unless another replica has it.
func (tx Tx) TryLock(ctx context.Context, lock int32) (locked bool, err error) {
	err = tx.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock($1, $2)`, lockSpace(tx.Schema), lock).Scan(&locked)
	return locked, err
}
