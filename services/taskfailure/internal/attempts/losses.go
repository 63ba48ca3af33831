package attempts

import (
	"context"
	"time"

	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/attempts/rule"
)

// ConfirmLosses is a pass that decides the pending losses, and says whether there were any.
func ConfirmLosses(ctx context.Context, box *outbox.Outbox, catchUp CatchUp) (bool, error) {
	var newest time.Time
	err := box.DB.QueryRow(ctx, `SELECT max(doubted_at) FROM taskfailure.attempts`).Scan(database.TimeInto(&newest))
	if err != nil || newest.IsZero() {
		return false, err
	}
	if err := catchUp(ctx); err != nil {
		return false, err
	}
	for more := true; more && err == nil; {
		err = box.InTx(ctx, func(tx *outbox.Tx) (err error) {
			more, err = confirmPending(ctx, tx, newest)
			return err
		})
	}
	return true, err
}

// confirmPending leaves the losses that became pending after until, as the topic has yet to be read for them.
func confirmPending(ctx context.Context, tx *outbox.Tx, until time.Time) (more bool, err error) {
	backends, err := database.Values[string](ctx, tx, `
		SELECT DISTINCT backend FROM taskfailure.attempts WHERE doubted_at <= $1`, until)
	if err != nil || len(backends) == 0 {
		return false, err
	}
	if err := tx.Lock(ctx, backends); err != nil {
		return false, err
	}
	keys, err := database.Structs[rule.Key](ctx, tx, `
		SELECT backend, task_uuid, retry_id FROM taskfailure.attempts
		WHERE doubted_at <= @until AND backend = ANY(@backends) ORDER BY doubted_at LIMIT @limit`,
		database.Args{"until": until, "backends": backends, "limit": attemptsPerTransaction})
	if err != nil {
		return false, err
	}
	return len(keys) == attemptsPerTransaction, confirm(ctx, tx, keys, (*attemptSet).suggestedLoss)
}

// confirm ends attempts, whose backends must be locked, with the loss that lossOf finds for each.
func confirm(ctx context.Context, tx *outbox.Tx, keys []rule.Key, lossOf func(*attemptSet, *attempt) *rule.Loss) error {
	return modify(ctx, tx, keys, func(set *attemptSet, a *attempt) { a.Confirm(lossOf(set, a)) })
}

// storedNow is the time as PostgreSQL would store it.
func storedNow() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
