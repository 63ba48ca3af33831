package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
	"example.com/muster/services/taskfailure/internal/rule"
)

// tieSlack is how far apart a failure and the event behind it may be reported.
const tieSlack = time.Minute

// A watched node is one that has had trouble, or is in quarantine.
type watched struct {
	rule.Health
	quarantined    bool
	cordonRevision int64
}

// nodeEvents is the writing that a batch of node-changes calls for. For most batches there is none.
type nodeEvents struct {
	writes   pgx.Batch
	backends []string
}

// planNodeEvents only reads, so it can tell which backends to lock.
func planNodeEvents(ctx context.Context, q database.Querier, changes []*musterv1.NodeChange) (*nodeEvents, error) {
	e := &nodeEvents{}
	if len(changes) == 0 {
		return e, nil
	}
	nodes, err := loadWatched(ctx, q, database.Column(changes, report.KeyOf))
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		key := report.KeyOf(change)
		node := nodes[key]
		if change.GetRemoval() != nil {
			e.removed(key, change)
		}
		if health, changed := node.After(change); changed {
			e.healthChanged(key, node.Health, health, change.GetNode().GetExists())
			node.Health = health
		}
		if node.quarantined {
			e.followCordon(key, &node, change)
		}
		nodes[key] = node
	}
	return e, nil
}

// saveNodeEvents needs the backends locked.
func saveNodeEvents(ctx context.Context, tx pgx.Tx, changes []*musterv1.NodeChange) error {
	e, err := planNodeEvents(ctx, tx, changes)
	if err != nil {
		return err
	}
	return tx.SendBatch(ctx, &e.writes).Close()
}

func loadWatched(ctx context.Context, q database.Querier, keys []record.NodeKey) (map[record.NodeKey]watched, error) {
	var (
		nodes = map[record.NodeKey]watched{}
		key   record.NodeKey
		node  watched
	)
	return nodes, database.Each(ctx, q, `
		SELECT backend, hostname, h.since, h.troubles, coalesce(f.quarantine IN ('pending', 'cordoned'), false), coalesce(f.cordon_revision, 0)
		FROM unnest($1::text[], $2::text[]) k (backend, hostname)
		LEFT JOIN taskfailure.node_health h USING (backend, hostname) LEFT JOIN taskfailure.flags f USING (backend, hostname)
		WHERE h.since IS NOT NULL OR f.quarantine IS NOT NULL`,
		[]any{
			database.Column(keys, func(k record.NodeKey) string { return k.Backend }),
			database.Column(keys, func(k record.NodeKey) string { return k.Hostname }),
		},
		[]any{&key.Backend, &key.Hostname, database.TimeInto(&node.Since), &node.Troubles, &node.quarantined, &node.cordonRevision},
		func() error {
			nodes[key] = node
			return nil
		})
}

// queue adds a statement whose first two parameters are the node's.
func (e *nodeEvents) queue(key record.NodeKey, sql string, args ...any) {
	e.backends = append(e.backends, key.Backend)
	e.writes.Queue(sql, append([]any{key.Backend, key.Hostname}, args...)...)
}

func (e *nodeEvents) removed(key record.NodeKey, change *musterv1.NodeChange) {
	removal := change.GetRemoval()
	planned := removal.GetReason() == report.RemovedByRetiring || rule.ScalingDown(change.GetNode())
	e.began(key, removal.GetTime().AsTime().Truncate(time.Microsecond), "node_removed", removal.GetReason(), !planned)
}

// began records an event. A node that is removed while it is not ready has been lost only once.
func (e *nodeEvents) began(key record.NodeKey, at time.Time, kind, detail string, isLoss bool) {
	e.queue(key, `
		WITH new AS (
			INSERT INTO taskfailure.node_events (backend, hostname, began_at, kind, detail, ended_at)
			VALUES ($1, $2, $3::timestamptz, $4::text, $5, CASE WHEN $4 = 'node_removed' THEN $3 END)
			ON CONFLICT DO NOTHING RETURNING *
		), unsettled AS (
			UPDATE taskfailure.failures f SET settled = false FROM new
			WHERE (f.backend, f.node) = (new.backend, new.hostname) AND f.failed_at >= new.began_at - $7::interval
		)
		INSERT INTO taskfailure.failures (backend, node, failed_at, class, grave)
		SELECT backend, hostname, began_at, 'node_lost', true FROM new
		WHERE $6 AND NOT EXISTS (
			SELECT FROM taskfailure.node_events e
			WHERE (e.backend, e.hostname, e.kind) = (new.backend, new.hostname, 'node_not_ready')
				AND new.began_at BETWEEN e.began_at AND coalesce(e.ended_at, 'infinity'))`,
		at, kind, detail, isLoss, tieSlack)
}

func (e *nodeEvents) healthChanged(key record.NodeKey, before, after rule.Health, exists bool) {
	e.queue(key, `
		WITH health AS (
			INSERT INTO taskfailure.node_health (backend, hostname, since, troubles) VALUES ($1, $2, $3, $4)
			ON CONFLICT (backend, hostname) DO UPDATE SET since = $3, troubles = $4, recorded_at = now()
		), ended AS (
			UPDATE taskfailure.node_events SET ended_at = $3, recovered = $5
			WHERE backend = $1 AND hostname = $2 AND ended_at IS NULL AND detail <> ALL($4) RETURNING 1
		)
		UPDATE taskfailure.failures SET settled = false
		WHERE backend = $1 AND node = $2 AND failed_at >= $3 AND EXISTS (SELECT FROM ended)`,
		after.Since, after.Troubles, exists)
	for _, trouble := range after.Troubles {
		switch {
		case trouble == rule.Joining || slices.Contains(before.Troubles, trouble):
		case trouble == rule.NotReady:
			e.began(key, after.Since, "node_not_ready", trouble, true)
		default:
			e.began(key, after.Since, "node_pressure", trouble, false)
		}
	}
}

// followCordon notices a person ending a quarantine. Changes from before its cordon say nothing of that.
func (e *nodeEvents) followCordon(key record.NodeKey, node *watched, change *musterv1.NodeChange) {
	switch ours := change.GetNode().GetCordon().GetBy() == Quarantiner; {
	case ours && node.cordonRevision == 0:
		node.cordonRevision = change.GetRevision()
		e.queue(key, `UPDATE taskfailure.flags SET cordon_revision = $3 WHERE backend = $1 AND hostname = $2`, node.cordonRevision)
	case !ours && node.cordonRevision != 0 && change.GetRevision() > node.cordonRevision:
		node.quarantined = false
		e.queue(key, `UPDATE taskfailure.flags SET quarantine = 'lifted' WHERE backend = $1 AND hostname = $2`)
	}
}
