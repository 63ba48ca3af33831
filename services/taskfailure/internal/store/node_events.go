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
	nextRound      int
}

// nodeEvents is the writing that a batch of node-changes calls for. For most batches there is none.
type nodeEvents struct {
	backends []string
	// A node's first change of health is in the first round, its second in the second, and so on.
	rounds   []round
	removals []nodeEvent
	cordons  pgx.Batch
}

// A round is written by two statements, however many nodes a rack's failure has put in it.
type round struct {
	healths []healthChange
	events  []nodeEvent
}

type healthChange struct {
	Backend  string    `json:"backend"`
	Hostname string    `json:"hostname"`
	Since    time.Time `json:"since"`
	Troubles []string  `json:"troubles"`
	Present  bool      `json:"present"`
}

type nodeEvent struct {
	record.NodeKey
	at           time.Time
	kind, detail string
	isLoss       bool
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
			e.healthChanged(key, &node, health, change.GetNode().GetExists())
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
	writes := &e.cordons
	for _, r := range e.rounds {
		queueHealths(writes, r.healths)
		queueEvents(writes, r.events)
	}
	queueEvents(writes, e.removals)
	return tx.SendBatch(ctx, writes).Close()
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

func (e *nodeEvents) removed(key record.NodeKey, change *musterv1.NodeChange) {
	removal := change.GetRemoval()
	planned := removal.GetReason() == report.RemovedByRetiring || rule.ScalingDown(change.GetNode())
	e.backends = append(e.backends, key.Backend)
	e.removals = append(e.removals, nodeEvent{key, removal.GetTime().AsTime().Truncate(time.Microsecond), "node_removed", removal.GetReason(), !planned})
}

func (e *nodeEvents) healthChanged(key record.NodeKey, node *watched, after rule.Health, exists bool) {
	if node.nextRound == len(e.rounds) {
		e.rounds = append(e.rounds, round{})
	}
	r := &e.rounds[node.nextRound]
	r.healths = append(r.healths, healthChange{key.Backend, key.Hostname, after.Since, after.Troubles, exists})
	for _, trouble := range after.Troubles {
		switch {
		case trouble == rule.Joining || slices.Contains(node.Troubles, trouble):
		case trouble == rule.NotReady:
			r.events = append(r.events, nodeEvent{key, after.Since, "node_not_ready", trouble, true})
		default:
			r.events = append(r.events, nodeEvent{key, after.Since, "node_pressure", trouble, false})
		}
	}
	e.backends = append(e.backends, key.Backend)
	node.Health = after
	node.nextRound++
}

// queueEvents records those that are new. A node that is removed while it is not ready has been lost only once.
func queueEvents(writes *pgx.Batch, events []nodeEvent) {
	if len(events) == 0 {
		return
	}
	writes.Queue(`
		WITH heard AS (
			SELECT DISTINCT ON (1, 2, 3, 5) * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::text[], $5::text[], $6::bool[])
				k (backend, hostname, began_at, kind, detail, is_loss)
		), unknown AS MATERIALIZED (
			SELECT * FROM heard h WHERE (
				SELECT true FROM taskfailure.node_events e
				WHERE (e.backend, e.hostname, e.began_at, e.detail) = (h.backend, h.hostname, h.began_at, h.detail)) IS NULL
		), recorded AS (
			INSERT INTO taskfailure.node_events (backend, hostname, began_at, kind, detail, ended_at)
			SELECT backend, hostname, began_at, kind, detail, CASE WHEN kind = 'node_removed' THEN began_at END FROM unknown
		), unsettled AS (
			UPDATE taskfailure.failures f SET settled = false FROM unknown u
			WHERE (f.backend, f.node) = (u.backend, u.hostname) AND f.failed_at >= u.began_at - $7::interval
		)
		INSERT INTO taskfailure.failures (backend, node, failed_at, class, grave)
		SELECT backend, hostname, began_at, 'node_lost', true FROM unknown u
		WHERE is_loss AND NOT EXISTS (
			SELECT FROM taskfailure.node_events e
			WHERE (e.backend, e.hostname, e.kind) = (u.backend, u.hostname, 'node_not_ready')
				AND u.began_at BETWEEN e.began_at AND coalesce(e.ended_at, 'infinity'))`,
		database.Column(events, func(e nodeEvent) string { return e.Backend }),
		database.Column(events, func(e nodeEvent) string { return e.Hostname }),
		database.Column(events, func(e nodeEvent) time.Time { return e.at }),
		database.Column(events, func(e nodeEvent) string { return e.kind }),
		database.Column(events, func(e nodeEvent) string { return e.detail }),
		database.Column(events, func(e nodeEvent) bool { return e.isLoss }), tieSlack)
}

// queueHealths also ends the spells of the troubles that are over.
func queueHealths(writes *pgx.Batch, changes []healthChange) {
	writes.Queue(`
		WITH changed AS (
			SELECT * FROM jsonb_to_recordset($1) k (backend text, hostname text, since timestamptz, troubles text[], present boolean)
		), health AS (
			INSERT INTO taskfailure.node_health (backend, hostname, since, troubles) SELECT backend, hostname, since, troubles FROM changed
			ON CONFLICT (backend, hostname) DO UPDATE SET since = excluded.since, troubles = excluded.troubles, recorded_at = now()
		), ended AS (
			UPDATE taskfailure.node_events e SET ended_at = c.since, recovered = c.present FROM changed c
			WHERE (e.backend, e.hostname) = (c.backend, c.hostname) AND e.ended_at IS NULL AND e.detail <> ALL(c.troubles)
			RETURNING e.backend, e.hostname, e.ended_at
		)
		UPDATE taskfailure.failures f SET settled = false FROM ended e
		WHERE (f.backend, f.node) = (e.backend, e.hostname) AND f.failed_at >= e.ended_at`, changes)
}

func (e *nodeEvents) queueCordon(key record.NodeKey, sql string, args ...any) {
	e.backends = append(e.backends, key.Backend)
	e.cordons.Queue(sql, append([]any{key.Backend, key.Hostname}, args...)...)
}

// followCordon notices a person ending a quarantine. Changes from before its cordon say nothing of that.
func (e *nodeEvents) followCordon(key record.NodeKey, node *watched, change *musterv1.NodeChange) {
	switch ours := change.GetNode().GetCordon().GetBy() == Quarantiner; {
	case ours && node.cordonRevision == 0:
		node.cordonRevision = change.GetRevision()
		e.queueCordon(key, `UPDATE taskfailure.flags SET cordon_revision = $3 WHERE backend = $1 AND hostname = $2`, node.cordonRevision)
	case !ours && node.cordonRevision != 0 && change.GetRevision() > node.cordonRevision:
		node.quarantined = false
		e.queueCordon(key, `UPDATE taskfailure.flags SET quarantine = 'lifted' WHERE backend = $1 AND hostname = $2`)
	}
}
