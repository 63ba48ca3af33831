package quarantine

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/gpu"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/backendlock"
	"example.com/muster/services/taskfailure/internal/quarantine/rule"
)

const (
	nodesPerReview = 200
	// eventsPerReview is how much of a node's history is read, newest first, unless the thresholds need more.
	eventsPerReview = 2000
)

// QueueSuccesses has the flagged ones among the nodes reviewed. A task has completed on each, perhaps
// between the failures that led to its flag.
func QueueSuccesses(statements *pgx.Batch, nodes []fleet.NodeKey) {
	database.RowsOf(nodes, setNode).Queue(statements, `
		INSERT INTO taskfailure.suspects (backend, hostname)
		SELECT backend, hostname FROM taskfailure.flags
		WHERE cleared_at IS NULL AND (backend, hostname) IN (SELECT backend, hostname FROM {rows} k)
		ON CONFLICT DO NOTHING`)
}

// A suspect is a node whose history has changed.
type suspect struct {
	fleet.NodeKey
	flagged bool
	// earnedAt is the last moment at which its history called for the flag.
	earnedAt time.Time
	// forgivenAt is when a person last cleared its flag. Only later failures count.
	forgivenAt time.Time
	now        time.Time
}

func suspectColumns(s *suspect) database.Columns {
	return database.Columns{
		"backend":       &s.Backend,
		"hostname":      &s.Hostname,
		"f.earned_at":   database.TimeInto(&s.earnedAt),
		"f.forgiven_at": database.TimeInto(&s.forgivenAt),
		"now()":         &s.now,

		"f.flagged_at IS NOT NULL AND f.cleared_at IS NULL": &s.flagged,
	}
}

// ReviewsDue is when ReviewFlags has work.
func (m *Manager) ReviewsDue() owner.Due {
	return owner.Due{SQL: `SELECT min(since) + @gather::interval FROM taskfailure.suspects`, Args: database.Args{"gather": m.Gather}}
}

// ReviewFlags is a pass over the nodes whose history has changed, once related failures have had time to arrive.
func (m *Manager) ReviewFlags(ctx context.Context) (more bool, err error) {
	backends, err := database.Values[string](ctx, m.Outbox.DB, `
		SELECT DISTINCT backend FROM taskfailure.suspects WHERE since <= now() - $1::interval`, m.Gather)
	if err != nil {
		return false, err
	}
	return backendlock.Each(ctx, m.Outbox, backends, m.reviewBackend)
}

func (m *Manager) reviewBackend(ctx context.Context, tx *outbox.Tx, backend string) (more bool, err error) {
	suspects, err := database.All(ctx, tx, suspectColumns, `
		WITH taken AS (
			DELETE FROM taskfailure.suspects WHERE (backend, hostname) IN (
				SELECT backend, hostname FROM taskfailure.suspects
				WHERE since <= now() - @gather::interval AND backend = @backend LIMIT @limit)
			RETURNING backend, hostname
		)
		SELECT {columns} FROM taken LEFT JOIN taskfailure.flags f USING (backend, hostname)`,
		database.Args{"gather": m.Gather, "backend": backend, "limit": nodesPerReview})
	if err != nil {
		return false, err
	}
	for _, node := range suspects {
		if err := m.review(ctx, tx, node); err != nil {
			return false, err
		}
	}
	return len(suspects) == nodesPerReview, nil
}

// review flags a node whose history has lately called for that, and withdraws a flag that corrections
// have left with no grounds. A flag that has led to a cordon stays until a person clears it.
func (m *Manager) review(ctx context.Context, tx *outbox.Tx, node *suspect) error {
	// This is the earliest moment at which a flag may have been earned.
	earliest := node.now.Add(-m.FreshFor)
	if node.flagged {
		earliest = times.Earliest(earliest, node.earnedAt)
	}
	limit := max(eventsPerReview, 2*m.Dropouts, 2*m.Workflows)
	history, err := historyOf(ctx, tx, node.NodeKey, times.Latest(earliest.Add(-m.Within), node.forgivenAt), limit)
	if err != nil {
		return err
	}
	gpuHistory, err := gpuHistoryOf(ctx, tx, node, earliest.Add(-m.Within))
	if err != nil {
		return err
	}
	historyIsWhole := len(history) < limit && len(gpuHistory) < eventsPerReview
	earnedAt, reason := m.LastMet(history)
	// A reason that names the GPU says more, so it wins a tie.
	if at, why := rule.LastMetByGPU(gpuHistory); !at.Before(earnedAt) {
		earnedAt, reason = at, why
	}

	args := database.Args{"backend": node.Backend, "hostname": node.Hostname, "earned_at": earnedAt, "reason": reason}
	switch {
	case node.flagged && !earnedAt.IsZero():
		tx.Last.Queue(`
			UPDATE taskfailure.flags SET earned_at = @earned_at, reason = @reason
			WHERE (backend, hostname) = (@backend, @hostname)`, args)
	case node.flagged && !node.earnedAt.IsZero() && historyIsWhole:
		tx.Last.Queue(`
			UPDATE taskfailure.flags SET cleared_at = now(), quarantine = ''
			WHERE (backend, hostname) = ($1, $2) AND quarantine NOT IN ('pending', 'cordoned')`, node.Backend, node.Hostname)
	case !node.flagged && earnedAt.After(earliest):
		args["enabled"] = m.Enabled
		tx.Last.Queue(`
			INSERT INTO taskfailure.flags (backend, hostname, earned_at, reason, quarantine)
			VALUES (@backend, @hostname, @earned_at, @reason, CASE WHEN @enabled THEN 'capped' ELSE '' END)
			ON CONFLICT (backend, hostname) DO UPDATE SET flagged_at = now(), earned_at = excluded.earned_at, reason = excluded.reason,
				quarantine = excluded.quarantine, cordon_revision = NULL, cleared_at = NULL`, args)
	}
	return nil
}

// historyOf reads the newest of a node's successes and of the failures that count against it, in time order.
func historyOf(ctx context.Context, q database.Querier, node fleet.NodeKey, after time.Time, limit int) ([]rule.Event, error) {
	return database.Structs[rule.Event](ctx, q, `
		SELECT * FROM (
			(SELECT failed_at AS at, task_uuid IS NULL AS fault, false AS succeeded, counts, workflow_uuid AS workflow, team, image
				FROM taskfailure.unsilenced_failures
				WHERE (backend, node) = (@backend, @node) AND failed_at > @after AND counts > 0 ORDER BY failed_at DESC LIMIT @limit)
			UNION ALL
			(SELECT finished_at AS at, false AS fault, true AS succeeded, 0::smallint AS counts, '' AS workflow, '' AS team, '' AS image
				FROM taskfailure.attempts
				WHERE (backend, node) = (@backend, @node) AND finished_at > @after AND status = 'COMPLETED')
			ORDER BY at DESC LIMIT @limit
		) history ORDER BY at, succeeded, workflow`,
		database.Args{"backend": node.Backend, "node": node.Hostname, "after": after, "limit": limit})
}

// gpuHistoryOf reads the newest faults, on any node, of the GPUs that have failed on a node after a time. They are in time order.
func gpuHistoryOf(ctx context.Context, q database.Querier, node *suspect, after time.Time) ([]rule.GPUFault, error) {
	return database.Structs[rule.GPUFault](ctx, q, `
		SELECT * FROM (
			SELECT failed_at AS at, gpu_uuid AS uuid, (backend, node) = (@backend, @node) AS here
			FROM taskfailure.unsilenced_failures
			WHERE class IS NOT NULL AND failed_at > @counts_after AND gpu_uuid = ANY (ARRAY(
				SELECT gpu_uuid FROM taskfailure.failures
				WHERE (backend, node) = (@backend, @node) AND failed_at > @after AND gpu_uuid <> '' AND class IS NOT NULL))
			ORDER BY at DESC LIMIT @limit
		) history ORDER BY at, uuid, here`,
		database.Args{
			"backend":      node.Backend,
			"node":         node.Hostname,
			"after":        after,
			"counts_after": times.Latest(after.Add(-gpu.FlagWithin), node.forgivenAt),
			"limit":        eventsPerReview,
		})
}
