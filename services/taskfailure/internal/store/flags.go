package store

import (
	"context"
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
)

const (
	nodesPerReview = 200
	// marksPerReview is how much of a node's record is read, newest first, unless the thresholds need more.
	marksPerReview = 2000
)

// Flags says when a node is flagged, and how many may be quarantined.
type Flags struct {
	rule.Flagging
	Quarantine bool
	// MostQuarantined is for each backend.
	MostQuarantined int
}

// A suspect is a node whose record has changed.
type suspect struct {
	fleet.NodeKey
	Flagged              bool
	EarnedAt, ForgivenAt database.Time
	Now                  time.Time
}

// ReviewFlags is a pass that looks at the nodes whose records have changed, once the rest of the news
// has had time to arrive.
func (in Incidents) ReviewFlags(ctx context.Context, f Flags) (more bool, err error) {
	const due = `FROM taskfailure.suspects WHERE since <= now() - $1::interval`
	backends, err := database.Values[string](ctx, in.Outbox.DB, `SELECT DISTINCT backend `+due, in.Gather)
	if err != nil {
		return false, err
	}
	return in.eachBackend(ctx, backends, func(tx *outbox.Tx, backend string) (bool, error) {
		suspects, err := database.Collect[suspect](ctx, tx, `
			WITH taken AS (
				DELETE FROM taskfailure.suspects WHERE (backend, hostname) IN (SELECT backend, hostname `+due+` AND backend = $2 LIMIT $3)
				RETURNING backend, hostname
			)
			SELECT backend, hostname, f.flagged_at IS NOT NULL AND f.cleared_at IS NULL, f.earned_at, f.forgiven_at, now()
			FROM taken LEFT JOIN taskfailure.flags f USING (backend, hostname)`, in.Gather, backend, nodesPerReview)
		if err != nil {
			return false, err
		}
		for _, node := range suspects {
			if err := f.review(ctx, tx, node, in.Fresh); err != nil {
				return false, err
			}
		}
		return len(suspects) == nodesPerReview, nil
	})
}

// review flags a node whose record has lately called for that, and withdraws a flag that corrections
// have left with no grounds. One that has led to a cordon stays until a person clears it.
func (f Flags) review(ctx context.Context, tx *outbox.Tx, node suspect, fresh time.Duration) error {
	earliest, earned := node.Now.Add(-fresh), time.Time(node.EarnedAt)
	if node.Flagged {
		earliest = times.Earliest(earliest, earned)
	}
	limit := max(marksPerReview, 2*f.Dropouts, 2*f.Workflows)
	marks, err := database.Collect[rule.Mark](ctx, tx, `
		SELECT * FROM (
			(SELECT failed_at AS at, task_uuid IS NULL, false AS succeeded, counts, workflow_uuid, team, image FROM taskfailure.unsilenced_failures
				WHERE (backend, node) = ($1, $2) AND failed_at > $3 AND counts > 0 ORDER BY failed_at DESC LIMIT $4)
			UNION ALL
			(SELECT finished_at, false, true, 0::smallint, '', '', '' FROM taskfailure.attempts
				WHERE (backend, node) = ($1, $2) AND finished_at > $3 AND status = 'COMPLETED')
			ORDER BY 1 DESC LIMIT $4
		) marks ORDER BY at, succeeded, workflow_uuid`,
		node.Backend, node.Hostname, times.Latest(earliest.Add(-f.Within), time.Time(node.ForgivenAt)), limit)
	if err != nil {
		return err
	}
	switch at, reason := f.Review(marks); {
	case node.Flagged && !at.IsZero():
		tx.Last.Queue(`UPDATE taskfailure.flags SET earned_at = $3, reason = $4 WHERE (backend, hostname) = ($1, $2)`,
			node.Backend, node.Hostname, at, reason)
	case node.Flagged && !earned.IsZero() && len(marks) < limit:
		tx.Last.Queue(`
			UPDATE taskfailure.flags SET cleared_at = now(), quarantine = ''
			WHERE (backend, hostname) = ($1, $2) AND quarantine NOT IN ('pending', 'cordoned')`, node.Backend, node.Hostname)
	case !node.Flagged && at.After(earliest):
		tx.Last.Queue(`
			INSERT INTO taskfailure.flags (backend, hostname, earned_at, reason, quarantine) VALUES ($1, $2, $3, $4, CASE WHEN $5 THEN 'capped' ELSE '' END)
			ON CONFLICT (backend, hostname) DO UPDATE SET flagged_at = now(), earned_at = excluded.earned_at, reason = excluded.reason,
				quarantine = excluded.quarantine, cordon_revision = NULL, cleared_at = NULL`,
			node.Backend, node.Hostname, at, reason, f.Quarantine)
	}
	return nil
}

// ClearFlag forgives a node, calling uncordon first if it is in quarantine. It says whether it was flagged.
func ClearFlag(ctx context.Context, box *outbox.Outbox, node fleet.NodeKey, uncordon func() error) (flagged bool, err error) {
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
		_, err = tx.Exec(ctx, `UPDATE taskfailure.flags SET cleared_at = now(), forgiven_at = now(), quarantine = '' WHERE backend = $1 AND hostname = $2`, node.Backend, node.Hostname)
		return err
	})
	return flagged, err
}
