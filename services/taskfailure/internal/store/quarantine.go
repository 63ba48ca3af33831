package store

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
)

// Quarantiner is the name under which Muster cordons a flagged node.
const Quarantiner = "muster:quarantine"

// A Flag is a flagged node.
type Flag struct {
	fleet.NodeKey
	Reason string
}

// Admit gives the places that are free under the cap to the nodes that were flagged first, and
// returns those that are now to be cordoned. A node that has waited for longer than its failures
// count is no longer admitted.
func (f Flags) Admit(ctx context.Context, box *outbox.Outbox) ([]Flag, error) {
	const admissible = `
		SELECT backend, hostname FROM (
			SELECT backend, hostname, quarantine,
				row_number() OVER (PARTITION BY backend ORDER BY quarantine = 'capped', flagged_at, hostname) AS place
			FROM taskfailure.flags
			WHERE quarantine IN ('pending', 'cordoned') OR (quarantine = 'capped' AND flagged_at > now() - $2::interval)
		) queue WHERE quarantine = 'capped' AND place <= $1`
	backends, err := database.Values[string](ctx, box.DB, `SELECT backend FROM (`+admissible+`) a`, f.MostQuarantined, f.Within)
	if err == nil && len(backends) > 0 {
		err = box.InTx(ctx, func(tx *outbox.Tx) error {
			if err := tx.Lock(ctx, backends); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `
				UPDATE taskfailure.flags SET quarantine = 'pending'
				WHERE quarantine = 'capped' AND backend = ANY($3) AND (backend, hostname) IN (`+admissible+`)`, f.MostQuarantined, f.Within, backends)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return database.Collect[Flag](ctx, box.DB, `SELECT backend, hostname, reason FROM taskfailure.flags WHERE quarantine = 'pending'`)
}

// Quarantine has cordon act on a node that is still pending, and records whether it did. The row is
// held meanwhile, so that neither another replica nor a person clearing the flag comes between.
func Quarantine(ctx context.Context, box *outbox.Outbox, node fleet.NodeKey, cordon func() (bool, error)) error {
	return box.InTx(ctx, func(tx *outbox.Tx) error {
		held, err := tx.Exec(ctx, `
			SELECT FROM taskfailure.flags WHERE backend = $1 AND hostname = $2 AND quarantine = 'pending' FOR UPDATE SKIP LOCKED`,
			node.Backend, node.Hostname)
		if err != nil || held.RowsAffected() == 0 {
			return err
		}
		cordoned, err := cordon()
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `
			UPDATE taskfailure.flags SET quarantine = CASE WHEN $3 THEN 'cordoned' ELSE 'skipped' END WHERE backend = $1 AND hostname = $2`,
			node.Backend, node.Hostname, cordoned)
		return err
	})
}

// quarantinedIn picks the changes of nodes in quarantine. It only reads, so it can tell which backends to lock.
func quarantinedIn(ctx context.Context, q database.Querier, changes []fleet.NodeChange) ([]fleet.NodeChange, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	nodes, err := database.Collect[fleet.NodeKey](ctx, q, `
		SELECT backend, hostname FROM taskfailure.flags
		WHERE quarantine IN ('pending', 'cordoned') AND (backend, hostname) IN (SELECT * FROM unnest($1::text[], $2::text[]))`,
		nodeColumns(xslices.Map(changes, func(c fleet.NodeChange) fleet.NodeKey { return c.NodeKey }))...)
	return slices.DeleteFunc(slices.Clone(changes), func(c fleet.NodeChange) bool { return !slices.Contains(nodes, c.NodeKey) }), err
}

// followQuarantines notices a person ending one. Changes from before its cordon say nothing of that.
func followQuarantines(statements *pgx.Batch, changes []fleet.NodeChange) {
	if len(changes) == 0 {
		return
	}
	statements.Queue(`
		UPDATE taskfailure.flags f SET cordon_revision = coalesce(f.cordon_revision, c.first_ours),
			quarantine = CASE WHEN c.last_other > coalesce(f.cordon_revision, c.first_ours) THEN 'lifted' ELSE f.quarantine END
		FROM (
			SELECT backend, hostname, min(revision) FILTER (WHERE ours) AS first_ours, max(revision) FILTER (WHERE NOT ours) AS last_other
			FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bool[]) k (backend, hostname, revision, ours) GROUP BY 1, 2
		) c WHERE (f.backend, f.hostname) = (c.backend, c.hostname) AND f.quarantine IN ('pending', 'cordoned')`,
		append(nodeColumns(xslices.Map(changes, func(c fleet.NodeChange) fleet.NodeKey { return c.NodeKey })), xslices.Map(changes, func(c fleet.NodeChange) int64 { return c.Revision }),
			xslices.Map(changes, func(c fleet.NodeChange) bool { return c.Cordon.GetBy() == Quarantiner }))...)
}
