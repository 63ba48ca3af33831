// Package store holds the scheduler's SQL.
package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
)

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{{Table: "jobs", Expired: "finished_at < cutoff"}}

// ErrDeposed ends a term.
var ErrDeposed = errors.New("another replica leads, or the database has been restored")

// A Fence is a leader's right to write.
type Fence struct {
	holder string
	writes int64
}

// Acquire returns nil while another holder has renewed within the period. It waits for any write of
// the last leader's to end, so whatever is read afterwards is final.
func Acquire(ctx context.Context, db *database.DB, holder string, period time.Duration) (f *Fence, err error) {
	err = db.InTx(ctx, func(tx pgx.Tx) error {
		f = &Fence{holder: holder}
		return tx.QueryRow(ctx, `
			UPDATE scheduler.leader SET holder = $1, writes = writes + 1, renewed_at = clock_timestamp()
			WHERE holder = $1 OR renewed_at < now() - $2::interval RETURNING writes`, holder, period).Scan(&f.writes)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return f, err
}

// Renew keeps the lead without writing anything else.
func (f *Fence) Renew(ctx context.Context, q database.Querier) error {
	_, err := q.Exec(ctx, `UPDATE scheduler.leader SET renewed_at = clock_timestamp() WHERE holder = $1`, f.holder)
	return err
}

// Resign lets a standby take over at once.
func (f *Fence) Resign(ctx context.Context, q database.Querier) error {
	_, err := q.Exec(ctx, `UPDATE scheduler.leader SET holder = '', renewed_at = 'epoch' WHERE holder = $1`, f.holder)
	return err
}

func (f *Fence) pass(ctx context.Context, q database.Querier) error {
	passed, err := q.Exec(ctx, `
		UPDATE scheduler.leader SET writes = writes + 1, renewed_at = clock_timestamp() WHERE holder = $1 AND writes = $2`, f.holder, f.writes)
	if err == nil && passed.RowsAffected() == 0 {
		return ErrDeposed
	}
	return err
}
