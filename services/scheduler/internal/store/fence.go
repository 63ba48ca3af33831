package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/storage/database"
)

// ErrDeposed is Save's error once its fence is out of date. It ends the leader's term.
var ErrDeposed = errors.New("another replica leads, or the database has been restored")

// A Fence is a leader's right to write. It counts its writes, and so does the table leader. The two
// differ once another replica has led or the database has been restored, and every write then fails.
type Fence struct {
	holder string
	writes int64
}

// Acquire takes the lead, or returns nil if another holder has renewed it within the period. It waits
// for any write of the last leader's to end, so whatever is read afterwards is final.
func Acquire(ctx context.Context, db *database.DB, holder string, period time.Duration) (*Fence, error) {
	f := &Fence{holder: holder}
	err := db.InTx(ctx, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `
			UPDATE scheduler.leader SET holder = @holder, writes = writes + 1, renewed_at = clock_timestamp()
			WHERE holder = @holder OR renewed_at < now() - @period::interval
			RETURNING writes`,
			database.Args{"holder": holder, "period": period}).Scan(&f.writes)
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

// SaveNothing is a Save of no changes. It also says whether the inbox has rows, which spares an idle leader a query.
func (f *Fence) SaveNothing(ctx context.Context, q database.Querier) (inboxWaiting bool, err error) {
	inboxWaiting, err = f.countWrite(ctx, q, `EXISTS (TABLE scheduler.inbox)`)
	if err == nil {
		f.writes++
	}
	return inboxWaiting, err
}

// countWrite starts each of the leader's transactions. It renews the lead, and locks out Acquire until
// the commit. It returns the value of an SQL condition.
func (f *Fence) countWrite(ctx context.Context, q database.Querier, condition string) (holds bool, err error) {
	err = q.QueryRow(ctx, `
		UPDATE scheduler.leader SET writes = writes + 1, renewed_at = clock_timestamp()
		WHERE holder = @holder AND writes = @writes RETURNING `+condition,
		database.Args{"holder": f.holder, "writes": f.writes}).Scan(&holds)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, ErrDeposed
	}
	return holds, err
}
