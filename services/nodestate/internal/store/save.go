package store

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
)

// A numberedChange is a change that has been given its revision.
type numberedChange struct {
	*rule.Change
	fleet.NodeKey
	revision int64
}

type keyedRemoval struct {
	fleet.NodeKey
	rule.Removal
}

// save writes whatever has happened to the nodes since they were loaded, in one round trip.
func (s nodeSet) save(ctx context.Context, tx *outbox.Tx) error {
	var statements pgx.Batch
	if err := s.queueSave(ctx, tx, &statements); err != nil {
		return err
	}
	return tx.SendBatch(ctx, &statements).Close()
}

func (s nodeSet) queueSave(ctx context.Context, tx *outbox.Tx, statements *pgx.Batch) error {
	var (
		changed, touched []*node
		removals         []keyedRemoval
		history          []numberedChange
	)
	nodes := s.sorted()
	for _, n := range nodes {
		for _, removal := range n.Removals {
			if !slices.Contains(n.loaded.Removals, removal) {
				removals = append(removals, keyedRemoval{n.NodeKey, removal})
			}
		}
	}
	if err := s.queuePhases(ctx, tx, statements, removals); err != nil {
		return err
	}
	for _, n := range nodes {
		for _, change := range n.changes {
			n.revision = fleet.NextRevision(n.revision)
			numbered := numberedChange{change, n.NodeKey, n.revision}
			if err := publish(tx, numbered); err != nil {
				return err
			}
			if !change.Restated {
				history = append(history, numbered)
			}
		}
		if len(n.changes) > 0 {
			changed = append(changed, n)
		} else if n.Reported != n.loaded.Reported || n.LastReceived != n.loaded.LastReceived {
			touched = append(touched, n)
		}
	}
	queueChanged(statements, changed)
	queueTouched(statements, touched)
	queueRemovals(statements, removals)
	return queueHistory(statements, history)
}

func reportedAt(n *node) database.Time     { return database.Time(n.Reported.Time) }
func receivedAt(n *node) database.Time     { return database.Time(n.Reported.Received) }
func lastReceivedAt(n *node) database.Time { return database.Time(n.LastReceived) }

func queueChanged(statements *pgx.Batch, nodes []*node) {
	if len(nodes) == 0 {
		return
	}
	endings := xslices.Map(nodes, func(n *node) rule.Removal {
		if ended := n.EndedBy(); ended != nil {
			return *ended
		}
		return rule.Removal{}
	})
	statements.Queue(`
		INSERT INTO nodestate.nodes AS n (backend, hostname, present, available, unready, reported_at, received_at,
			last_received_at, removed_at, removal_reason, has_removals, revision, digest, details, facts_digest)
		SELECT backend, hostname, removed_at IS NULL, available, unready, reported_at, received_at,
			last_received_at, removed_at, nullif(reason, ''), has_removals, revision, digest, coalesce(details, '{}')::jsonb, facts_digest
		FROM (SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::bool[]), unnest($4::bool[]), unnest($5::timestamptz[]), unnest($6::timestamptz[]),
			unnest($7::timestamptz[]), unnest($8::timestamptz[]), unnest($9::text[]), unnest($10::bool[]), unnest($11::bigint[]), unnest($12::uuid[]), unnest($13::text[]), unnest($14::bigint[]))
			k (backend, hostname, available, unready, reported_at, received_at,
			last_received_at, removed_at, reason, has_removals, revision, digest, details, facts_digest)
		ON CONFLICT (backend, hostname) DO UPDATE SET
			state_since = CASE WHEN (n.present, n.unready) = (excluded.present, excluded.unready)
				THEN n.state_since ELSE excluded.state_since END,
			present = excluded.present, available = excluded.available, unready = excluded.unready,
			reported_at = excluded.reported_at, received_at = excluded.received_at, last_received_at = excluded.last_received_at,
			removed_at = excluded.removed_at, removal_reason = excluded.removal_reason, has_removals = excluded.has_removals,
			revision = excluded.revision, digest = excluded.digest, facts_digest = excluded.facts_digest,
			details = CASE WHEN n.digest = excluded.digest THEN n.details ELSE excluded.details END`,
		xslices.Map(nodes, backendOf), xslices.Map(nodes, hostnameOf),
		xslices.Map(nodes, func(n *node) bool { return n.Description.Available }),
		xslices.Map(nodes, func(n *node) bool { return n.Description.Unready }),
		xslices.Map(nodes, reportedAt), xslices.Map(nodes, receivedAt), xslices.Map(nodes, lastReceivedAt),
		xslices.Map(endings, func(r rule.Removal) database.Time { return database.Time(r.Time) }),
		xslices.Map(endings, func(r rule.Removal) string { return r.Reason }),
		xslices.Map(nodes, func(n *node) bool { return n.hasRemovals || len(n.Removals) > 0 }),
		xslices.Map(nodes, func(n *node) int64 { return n.revision }),
		xslices.Map(nodes, func(n *node) database.UUID { return n.Description.Digest }),
		xslices.Map(nodes, func(n *node) []byte { return n.Description.JSON }),
		xslices.Map(nodes, func(n *node) int64 { return n.Description.FactsDigest }))
}

// queueTouched advances the times of nodes whose reports changed nothing else.
func queueTouched(statements *pgx.Batch, nodes []*node) {
	if len(nodes) == 0 {
		return
	}
	statements.Queue(`
		UPDATE nodestate.nodes n SET reported_at = k.reported_at, received_at = k.received_at, last_received_at = k.last_received_at
		FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[], $5::timestamptz[])
			k (backend, hostname, reported_at, received_at, last_received_at)
		WHERE (n.backend, n.hostname) = (k.backend, k.hostname)`,
		xslices.Map(nodes, backendOf), xslices.Map(nodes, hostnameOf),
		xslices.Map(nodes, reportedAt), xslices.Map(nodes, receivedAt), xslices.Map(nodes, lastReceivedAt))
}

func queueRemovals(statements *pgx.Batch, removals []keyedRemoval) {
	if len(removals) == 0 {
		return
	}
	statements.Queue(`
		INSERT INTO nodestate.removals (backend, hostname, removed_at, received_at, reason, message_uuid, restamped)
		SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[], $5::text[], $6::text[], $7::bool[])
		ON CONFLICT (backend, hostname, removed_at) DO UPDATE SET received_at = excluded.received_at`,
		xslices.Map(removals, func(r keyedRemoval) string { return r.Backend }),
		xslices.Map(removals, func(r keyedRemoval) string { return r.Hostname }),
		xslices.Map(removals, func(r keyedRemoval) database.Time { return database.Time(r.Time) }),
		xslices.Map(removals, func(r keyedRemoval) database.Time { return database.Time(r.Received) }),
		xslices.Map(removals, func(r keyedRemoval) string { return r.Reason }),
		xslices.Map(removals, func(r keyedRemoval) string { return r.MessageUUID }),
		xslices.Map(removals, func(r keyedRemoval) bool { return r.Restamped }))
}

func queueHistory(statements *pgx.Batch, changes []numberedChange) error {
	if len(changes) == 0 {
		return nil
	}
	summaries := make([][]byte, len(changes))
	actors, reasons := make([]*string, len(changes)), make([]*string, len(changes))
	for i, c := range changes {
		if c.Decision != nil {
			actors[i], reasons[i] = &c.Decision.By, &c.Decision.Reason
		}
		d := detailsOf(c.Description)
		var err error
		summaries[i], err = rule.Details{Conditions: d.Conditions, ConditionDetails: d.ConditionDetails, Allocatable: d.Allocatable}.Encode()
		if err != nil {
			return err
		}
	}
	statements.Queue(`
		INSERT INTO nodestate.history (backend, hostname, changed_at, revision, kind, removal_reason, available, unready, scaling_down, summary,
			actor, reason)
		SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::timestamptz[]), unnest($4::bigint[]), unnest($5::text[]), unnest($6::text[]),
			unnest($7::bool[]), unnest($8::bool[]), unnest($9::bool[]), unnest($10::text[])::json, unnest($11::text[]), unnest($12::text[])`,
		xslices.Map(changes, func(c numberedChange) string { return c.Backend }),
		xslices.Map(changes, func(c numberedChange) string { return c.Hostname }),
		xslices.Map(changes, func(c numberedChange) database.Time { return database.Time(c.Time) }),
		xslices.Map(changes, func(c numberedChange) int64 { return c.revision }),
		xslices.Map(changes, func(c numberedChange) string { return c.Kind }),
		xslices.Map(changes, func(c numberedChange) *string {
			if c.Removal == nil {
				return nil
			}
			return &c.Removal.Reason
		}),
		xslices.Map(changes, func(c numberedChange) bool {
			return c.Description.Available && c.Removal == nil && (c.Decision == nil || c.Exists())
		}),
		xslices.Map(changes, func(c numberedChange) bool { return c.Description.Unready }),
		xslices.Map(changes, func(c numberedChange) bool { return detailsOf(c.Description).ScalingDown }),
		summaries, actors, reasons)
	return nil
}

func detailsOf(d rule.Description) *rule.Details {
	if d.Details == nil {
		return &rule.Details{}
	}
	return d.Details
}
