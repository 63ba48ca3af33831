package store

import (
	"context"
	"slices"
	"strconv"
	"time"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
)

const attemptsPerTransaction = 2000

// Judge settles the attempts that are in doubt, and says whether there were any. catchUp must
// return once everything that the tasks topic held at its call is in the tables.
func Judge(ctx context.Context, box *outbox.Outbox, catchUp func(context.Context) error) (bool, error) {
	var asked time.Time
	err := box.DB.QueryRow(ctx, `SELECT max(doubted_at) FROM taskfailure.attempts`).Scan(database.TimeInto(&asked))
	if err != nil || asked.IsZero() {
		return false, err
	}
	if err := catchUp(ctx); err != nil {
		return false, err
	}
	for more := true; more && err == nil; {
		err = box.InTx(ctx, func(tx *outbox.Tx) (err error) {
			more, err = judgeSome(ctx, tx, asked)
			return err
		})
	}
	return true, err
}

// judgeSome leaves doubts that arose after asked, for which the topic has yet to be read.
func judgeSome(ctx context.Context, tx *outbox.Tx, asked time.Time) (more bool, err error) {
	backends, err := database.Values[string](ctx, tx, `SELECT DISTINCT backend FROM taskfailure.attempts WHERE doubted_at <= $1`, asked)
	if err != nil || len(backends) == 0 {
		return false, err
	}
	if err := tx.Lock(ctx, backends); err != nil {
		return false, err
	}
	keys, err := database.Collect[rule.Key](ctx, tx, `
		SELECT backend, task_uuid, retry_id FROM taskfailure.attempts
		WHERE doubted_at <= $1 AND backend = ANY($2) ORDER BY doubted_at LIMIT $3`, asked, backends, attemptsPerTransaction)
	if err != nil {
		return false, err
	}
	return len(keys) == attemptsPerTransaction, confirm(ctx, tx, keys, (*attemptSet).suspected)
}

// confirm ends attempts, whose backends must be locked, with the loss that lossOf finds for each.
func confirm(ctx context.Context, tx *outbox.Tx, keys []rule.Key, lossOf func(*attemptSet, *attempt) *rule.Loss) error {
	return revise(ctx, tx, keys, func(set *attemptSet, a *attempt) { a.Confirm(lossOf(set, a)) })
}

// revise lets edit add to the evidence of attempts, whose backends must be locked, and saves what follows.
func revise(ctx context.Context, tx *outbox.Tx, keys []rule.Key, edit func(*attemptSet, *attempt)) error {
	for some := range slices.Chunk(keys, attemptsPerTransaction) {
		set, err := load(ctx, tx, some, nil)
		if err != nil {
			return err
		}
		for _, a := range set.existing() {
			edit(set, a)
			set.settle(a)
		}
		if err := set.save(ctx, tx); err != nil {
			return err
		}
	}
	return nil
}

// Republish is a step of the chore that restates every unfinished attempt.
func Republish(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
	cursor = append(cursor, "", "", "0")
	keys, err := database.Collect[rule.Key](ctx, tx, `
		SELECT backend, task_uuid, retry_id FROM taskfailure.attempts
		WHERE finished_at IS NULL AND (backend, task_uuid, retry_id) > ($1, $2, $3::text::int)
		ORDER BY backend, task_uuid, retry_id LIMIT 500`, cursor[0], cursor[1], cursor[2])
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	if err := tx.Lock(ctx, xslices.Map(keys, backendOf)); err != nil {
		return nil, err
	}
	set, err := load(ctx, tx, keys, nil)
	if err != nil {
		return nil, err
	}
	for _, a := range set.existing() {
		if err := set.publish(tx, a, a.Restate(a.revision)); err != nil {
			return nil, err
		}
	}
	last := keys[len(keys)-1]
	return []string{last.Backend, last.TaskUUID, strconv.Itoa(int(last.RetryID))}, set.save(ctx, tx)
}
