// Package store holds node-state's SQL. Each write locks its nodes, loads them, asks package rule
// what becomes of them, and saves the result with its history and output records.
package store

import (
	"context"
	"embed"
	"io/fs"
	"maps"
	"slices"

	"example.com/muster/services/internal/consume"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/outbox"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
	"example.com/muster/services/nodestate/internal/rule"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Migrations returns the schema's migrations.
func Migrations() fs.FS { return database.MigrationsIn(migrations) }

// Apply writes a batch.
func Apply(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
	var nodeReports []report.Report
	backends := map[string]bool{}
	for _, r := range batch.Reports {
		if r.Heartbeat == nil {
			backends[r.Backend] = true
		}
		if r.Message.GetUpdateNode() != nil {
			nodeReports = append(nodeReports, r)
		}
	}
	if err := applyNodeReports(ctx, tx, nodeReports); err != nil {
		return err
	}
	return ensureBackends(ctx, tx, slices.Sorted(maps.Keys(backends)))
}

func applyNodeReports(ctx context.Context, tx *outbox.Tx, reports []report.Report) error {
	if len(reports) == 0 {
		return nil
	}
	set := nodeSet{}
	for _, r := range reports {
		set.expect(r)
	}
	if err := tx.Lock(ctx, database.Column(set.sorted(), func(n *node) string { return n.String() })); err != nil {
		return err
	}
	if err := set.load(ctx, tx); err != nil {
		return err
	}
	for _, r := range reports {
		body := r.Message.GetUpdateNode()
		n := set[keyOf(r)]
		if body.GetDelete() {
			n.note(n.Delete(rule.Removal{Stamp: r.Stamp, Reason: report.RemovedByDelete, MessageUUID: uuidOf(r), Restamped: r.Restamped}))
			continue
		}
		description, err := rule.Describe(body)
		if err != nil {
			return err
		}
		n.note(n.Update(r.Stamp, description, n.absences))
	}
	return set.save(ctx, tx)
}

func keyOf(r report.Report) record.NodeKey {
	return record.NodeKey{Backend: r.Backend, Hostname: r.Message.GetUpdateNode().GetHostname()}
}

func uuidOf(r report.Report) string { return record.Shorten(r.Message.GetUuid(), report.MaxNameBytes) }
