// Package backendlock runs transactions that lock whole backends, as task-failure's writers do.
//
// An attempt's reports and its node's removal come on different partitions. With finer locks, two
// replicas could each write one of them without seeing the other.
package backendlock

import (
	"context"

	"example.com/muster/services/internal/server/outbox"
)

// InTx runs fn in one transaction that has the backends locked.
func InTx(ctx context.Context, box *outbox.Outbox, backends []string, fn func(*outbox.Tx) error) error {
	return box.InTx(ctx, func(tx *outbox.Tx) error {
		if err := tx.Lock(ctx, backends); err != nil {
			return err
		}
		return fn(tx)
	})
}

// A Step does a bounded amount of work on a locked backend, and says whether more is waiting.
type Step func(ctx context.Context, tx *outbox.Tx, backend string) (more bool, err error)

// Each runs step for each backend in a transaction of its own, so that a busy backend holds no other's
// lock. It says whether any has more to do.
func Each(ctx context.Context, box *outbox.Outbox, backends []string, step Step) (more bool, err error) {
	for _, backend := range backends {
		err := InTx(ctx, box, []string{backend}, func(tx *outbox.Tx) error {
			unfinished, err := step(ctx, tx, backend)
			more = more || unfinished
			return err
		})
		if err != nil {
			return more, err
		}
	}
	return more, nil
}
