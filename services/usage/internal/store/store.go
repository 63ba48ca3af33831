// Package store holds the usage service's SQL.
package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/rule"
)

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{{Table: "nodes", Expired: "NOT node_exists AND coalesce(last_received_at < cutoff, true)"}}

const maxObstacleBytes = 512

type row struct {
	fleet.NodeKey
	rule.Usage
	// newest is nil while the stored amounts stand.
	newest *operatorpb.UpdateNodeUsageBody
}

type rowSet map[fleet.NodeKey]*row

func (s rowSet) at(backend, hostname string) *row {
	key := fleet.NodeKey{Backend: backend, Hostname: hostname}
	if s[key] == nil {
		s[key] = &row{NodeKey: key}
	}
	return s[key]
}

// Apply writes a batch.
func Apply(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
	setAsideSamples(&tx.Last, batch.Reports)
	setAsideAttempts(&tx.Last, batch.TaskChanges)
	set := rowSet{}
	removals := fleet.Removals(batch.NodeChanges)
	for _, r := range batch.Reports {
		set.at(r.Backend, r.Message.GetUpdateNodeUsage().GetHostname())
	}
	// Most node-changes are of this kind, which never adds or removes a node.
	changes := slices.DeleteFunc(slices.Clone(batch.NodeChanges), func(c fleet.NodeChange) bool { return c.Kind == fleet.Changed && c.Removal == nil })
	for _, c := range changes {
		set.at(c.Backend, c.Hostname)
	}
	if len(set) == 0 {
		return nil
	}
	rows := slices.SortedFunc(maps.Values(set), func(a, b *row) int { return a.Compare(b.NodeKey) })
	if err := tx.Lock(ctx, xslices.Map(rows, (*row).String)); err != nil {
		return err
	}
	if err := load(ctx, tx, rows); err != nil {
		return err
	}

	for _, r := range batch.Reports {
		body := r.Message.GetUpdateNodeUsage()
		if u := set.at(r.Backend, body.GetHostname()); u.Report(r.Stamp) {
			u.newest = body
		}
	}
	for _, r := range removals {
		set[r.NodeKey].Remove(r.Time, time.Now())
	}
	for _, c := range changes {
		set[c.NodeKey].SeeNode(c.Exists, c.Revision)
	}
	queueSave(&tx.Last, rows)
	return nil
}

func backendOf(r *row) string  { return r.Backend }
func hostnameOf(r *row) string { return r.Hostname }

func load(ctx context.Context, q database.Querier, rows []*row) error {
	var (
		place  int64
		stored rule.Usage
	)
	return database.Each(ctx, q, `
		SELECT place, reported_at, received_at, removed_at, last_received_at, node_exists, node_revision
		FROM unnest($1::text[], $2::text[]) WITH ORDINALITY k (backend, hostname, place),
		LATERAL (SELECT * FROM usage.nodes WHERE (backend, hostname) = (k.backend, k.hostname) LIMIT 1) u`,
		[]any{xslices.Map(rows, backendOf), xslices.Map(rows, hostnameOf)},
		[]any{
			&place, database.TimeInto(&stored.Reported.Time), database.TimeInto(&stored.Reported.Received),
			database.TimeInto(&stored.RemovedAt), database.TimeInto(&stored.LastReceived), &stored.NodeExists, &stored.NodeRevision,
		},
		func() error {
			rows[place-1].Usage = stored
			return nil
		})
}

func queueSave(statements *pgx.Batch, rows []*row) {
	amounts := func(pick func(*operatorpb.UpdateNodeUsageBody) map[string]string) [][]byte {
		return xslices.Map(rows, func(r *row) []byte {
			if r.newest == nil {
				return nil
			}
			return database.JSONObject(pick(r.newest))
		})
	}
	statements.Queue(`
		INSERT INTO usage.nodes AS u (backend, hostname, known, reported_at, received_at, removed_at, last_received_at,
			node_exists, node_revision, usage, non_workflow_usage, occupants)
		SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::bool[]), unnest($4::timestamptz[]), unnest($5::timestamptz[]),
			unnest($6::timestamptz[]), unnest($7::timestamptz[]), unnest($8::bool[]), unnest($9::bigint[]),
			unnest($10::text[])::jsonb, unnest($11::text[])::jsonb, unnest($12::text[])::jsonb
		ON CONFLICT (backend, hostname) DO UPDATE SET
			known = excluded.known, reported_at = excluded.reported_at, received_at = excluded.received_at,
			removed_at = excluded.removed_at, last_received_at = excluded.last_received_at,
			node_exists = excluded.node_exists, node_revision = excluded.node_revision,
			usage = coalesce(excluded.usage, u.usage),
			non_workflow_usage = coalesce(excluded.non_workflow_usage, u.non_workflow_usage),
			occupants = CASE WHEN excluded.usage IS NULL THEN u.occupants ELSE excluded.occupants END`,
		xslices.Map(rows, backendOf), xslices.Map(rows, hostnameOf), xslices.Map(rows, (*row).Known),
		xslices.Map(rows, func(r *row) database.Time { return database.Time(r.Reported.Time) }),
		xslices.Map(rows, func(r *row) database.Time { return database.Time(r.Reported.Received) }),
		xslices.Map(rows, func(r *row) database.Time { return database.Time(r.RemovedAt) }),
		xslices.Map(rows, func(r *row) database.Time { return database.Time(r.LastReceived) }),
		xslices.Map(rows, func(r *row) bool { return r.NodeExists }), xslices.Map(rows, func(r *row) int64 { return r.NodeRevision }),
		amounts((*operatorpb.UpdateNodeUsageBody).GetUsageFields),
		amounts((*operatorpb.UpdateNodeUsageBody).GetNonWorkflowUsageFields),
		xslices.Map(rows, occupantsOf))
}

func occupantsOf(r *row) []byte {
	occupants := r.newest.GetOccupants()
	if len(occupants) == 0 {
		return nil
	}
	kept := xslices.Map(occupants[:min(len(occupants), report.MaxOccupants)], func(o *operatorpb.Occupant) *operatorpb.Occupant {
		return &operatorpb.Occupant{
			Namespace: safetext.Shorten(o.GetNamespace(), report.MaxNameBytes), PodName: safetext.Shorten(o.GetPodName(), report.MaxNameBytes),
			Obstacle: safetext.Shorten(o.GetObstacle(), maxObstacleBytes),
		}
	})
	encoded, _ := json.Marshal(kept) // Plain fields always encode.
	return encoded
}
