// Package current keeps what is in use on each node now.
package current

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
	"example.com/muster/services/usage/internal/current/rule"
)

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{{Table: "nodes", Expired: "NOT node_exists AND coalesce(last_received_at < cutoff, true)"}}

const maxObstacleBytes = 512

type node struct {
	fleet.NodeKey
	rule.Usage
	// newest is the report whose amounts replace the stored ones. It is nil if the batch has none.
	newest *operatorpb.UpdateNodeUsageBody
}

type nodeSet map[fleet.NodeKey]*node

func (s nodeSet) at(backend, hostname string) *node {
	key := fleet.NodeKey{Backend: backend, Hostname: hostname}
	if s[key] == nil {
		s[key] = &node{NodeKey: key}
	}
	return s[key]
}

// Apply writes a batch.
func Apply(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
	set := nodeSet{}
	for _, r := range batch.Reports {
		set.at(r.Backend, r.Message.GetUpdateNodeUsage().GetHostname())
	}
	// Most node-changes are of this kind, which never adds or removes a node.
	changes := slices.DeleteFunc(slices.Clone(batch.NodeChanges), func(c fleet.NodeChange) bool {
		return c.Kind == fleet.Changed && c.Removal == nil
	})
	for _, c := range changes {
		set.at(c.Backend, c.Hostname)
	}
	if len(set) == 0 {
		return nil
	}
	nodes := slices.SortedFunc(maps.Values(set), func(a, b *node) int { return a.Compare(b.NodeKey) })
	if err := tx.Lock(ctx, xslices.Map(nodes, (*node).String)); err != nil {
		return err
	}
	if err := load(ctx, tx, nodes); err != nil {
		return err
	}

	for _, r := range batch.Reports {
		body := r.Message.GetUpdateNodeUsage()
		n := set.at(r.Backend, body.GetHostname())
		if n.Report(r.Stamp) {
			n.newest = body
		}
	}
	for _, r := range fleet.Removals(batch.NodeChanges) {
		set[r.NodeKey].Remove(r.Time, time.Now())
	}
	for _, c := range changes {
		set[c.NodeKey].SetNodeExists(c.Exists, c.Revision)
	}
	queueSave(&tx.Last, nodes)
	return nil
}

func load(ctx context.Context, q database.Querier, nodes []*node) error {
	keys := database.RowsOf(nodes, func(row *database.Row, n *node) {
		row.Index("place")
		row.Text("backend", n.Backend)
		row.Text("hostname", n.Hostname)
	})
	var (
		place  int64
		stored rule.Usage
	)
	columns := database.Columns{
		"place":            &place,
		"reported_at":      database.TimeInto(&stored.Reported.Time),
		"received_at":      database.TimeInto(&stored.Reported.Received),
		"removed_at":       database.TimeInto(&stored.RemovedAt),
		"last_received_at": database.TimeInto(&stored.LastReceived),
		"node_exists":      &stored.NodeExists,
		"node_revision":    &stored.NodeRevision,
	}
	return database.ForEach(ctx, q, columns, `
		SELECT {columns} FROM {rows} k,
		LATERAL (SELECT * FROM usage.nodes WHERE (backend, hostname) = (k.backend, k.hostname) LIMIT 1) u`,
		keys, func() error {
			nodes[place].Usage = stored
			return nil
		})
}

// queueSave sends NULL amounts for a node without a newer report, which keeps the stored ones.
func queueSave(statements *pgx.Batch, nodes []*node) {
	rows := database.RowsOf(nodes, func(row *database.Row, n *node) {
		var usage, nonWorkflowUsage []byte
		if n.newest != nil {
			usage = database.JSONObject(n.newest.GetUsageFields())
			nonWorkflowUsage = database.JSONObject(n.newest.GetNonWorkflowUsageFields())
		}
		row.Text("backend", n.Backend)
		row.Text("hostname", n.Hostname)
		row.Bool("known", n.Known())
		row.Time("reported_at", n.Reported.Time)
		row.Time("received_at", n.Reported.Received)
		row.Time("removed_at", n.RemovedAt)
		row.Time("last_received_at", n.LastReceived)
		row.Bool("node_exists", n.NodeExists)
		row.BigInt("node_revision", n.NodeRevision)
		row.JSONB("usage", usage)
		row.JSONB("non_workflow_usage", nonWorkflowUsage)
		row.JSONB("occupants", encodeOccupants(n.newest.GetOccupants()))
	})
	rows.Queue(statements, `
		INSERT INTO usage.nodes AS u {values}
		ON CONFLICT (backend, hostname) DO UPDATE SET
			{update except backend, hostname, usage, non_workflow_usage, occupants},
			usage = coalesce(excluded.usage, u.usage),
			non_workflow_usage = coalesce(excluded.non_workflow_usage, u.non_workflow_usage),
			occupants = CASE WHEN excluded.usage IS NULL THEN u.occupants ELSE excluded.occupants END`)
}

func encodeOccupants(occupants []*operatorpb.Occupant) []byte {
	if len(occupants) == 0 {
		return nil
	}
	kept := xslices.Map(occupants[:min(len(occupants), report.MaxOccupants)], func(o *operatorpb.Occupant) *operatorpb.Occupant {
		return &operatorpb.Occupant{
			Namespace: safetext.Shorten(o.GetNamespace(), report.MaxNameBytes),
			PodName:   safetext.Shorten(o.GetPodName(), report.MaxNameBytes),
			Obstacle:  safetext.Shorten(o.GetObstacle(), maxObstacleBytes),
		}
	})
	encoded, _ := json.Marshal(kept) // Plain fields always encode.
	return encoded
}
