package store

import (
	"context"
	"fmt"
	"time"

	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/outbox"
	"example.com/muster/services/internal/record"
)

// Quarantiner is the name under which Muster cordons a flagged node.
const Quarantiner = "muster:quarantine"

// Flags says when a node is flagged, and how many may be quarantined.
type Flags struct {
	// Within is how far back failures count.
	Within              time.Duration
	Dropouts, Workflows int
	Quarantine          bool
	// MostQuarantined is for each backend.
	MostQuarantined int
}

// Review looks at the nodes that have had a failure, once its companions have had time to arrive.
//
// On a busy node, tasks fail by themselves all day. Only those since its last success count.
func (f Flags) Review(ctx context.Context, box *outbox.Outbox, gather time.Duration) error {
	_, err := box.DB.Exec(ctx, `
		WITH due AS (
			DELETE FROM taskfailure.suspects WHERE (backend, hostname) IN (
				SELECT backend, hostname FROM taskfailure.suspects WHERE since <= now() - $1::interval FOR UPDATE SKIP LOCKED)
			RETURNING backend, hostname
		)
		INSERT INTO taskfailure.flags AS old (backend, hostname, reason, quarantine)
		SELECT backend, hostname,
			CASE WHEN dropouts >= $3 THEN format('dropped out %s times within %s', dropouts, $5::text)
				ELSE format('failed %s different workflows within %s, with no success in between', workflows, $5::text) END,
			CASE WHEN $6 THEN 'capped' ELSE '' END
		FROM due d LEFT JOIN taskfailure.flags cleared USING (backend, hostname)
		CROSS JOIN LATERAL (
			SELECT count(*) FILTER (WHERE task_uuid IS NULL) AS dropouts,
				count(DISTINCT workflow_uuid) FILTER (WHERE suspicious AND coalesce(node_event, 'node_pressure') = 'node_pressure' AND failed_at > (
					SELECT coalesce(max(finished_at), '-infinity') FROM taskfailure.attempts a
					WHERE (a.backend, a.node) = (d.backend, d.hostname) AND status = 'COMPLETED')) AS workflows
			FROM taskfailure.unsilenced_failures f
			WHERE (f.backend, f.node) = (d.backend, d.hostname) AND failed_at > greatest(now() - $2::interval, cleared.cleared_at)
		) faults
		WHERE dropouts >= $3 OR workflows >= $4
		ON CONFLICT (backend, hostname) DO UPDATE SET
			flagged_at = now(), reason = excluded.reason, quarantine = excluded.quarantine, cordon_revision = NULL, cleared_at = NULL
		WHERE old.cleared_at IS NOT NULL`,
		gather, f.Within, f.Dropouts, f.Workflows, fmt.Sprintf("%gh", f.Within.Hours()), f.Quarantine)
	return err
}

// A Flag is a flagged node.
type Flag struct {
	record.NodeKey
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
func Quarantine(ctx context.Context, box *outbox.Outbox, node record.NodeKey, cordon func() (bool, error)) error {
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

// ClearFlag forgives a node, calling uncordon first if it is in quarantine. It says whether it was flagged.
func ClearFlag(ctx context.Context, box *outbox.Outbox, node record.NodeKey, uncordon func() error) (flagged bool, err error) {
	err = box.InTx(ctx, func(tx *outbox.Tx) error {
		if err := tx.Lock(ctx, []string{node.Backend}); err != nil {
			return err
		}
		cordoned, err := database.Values[bool](ctx, tx, `
			SELECT quarantine = 'cordoned' OR (quarantine = 'pending' AND cordon_revision IS NOT NULL) FROM taskfailure.flags
			WHERE backend = $1 AND hostname = $2 AND cleared_at IS NULL FOR UPDATE`, node.Backend, node.Hostname)
		if flagged = len(cordoned) > 0; err != nil || !flagged {
			return err
		}
		if cordoned[0] {
			if err := uncordon(); err != nil {
				return err
			}
		}
		_, err = tx.Exec(ctx, `UPDATE taskfailure.flags SET cleared_at = now(), quarantine = '' WHERE backend = $1 AND hostname = $2`, node.Backend, node.Hostname)
		return err
	})
	return flagged, err
}
