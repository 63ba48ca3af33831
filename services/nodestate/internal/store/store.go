// Package store holds node-state's SQL. Each write locks its nodes, loads them, asks package rule
// what becomes of them, and saves the result with its history and output records.
package store

import (
	"context"
	"log/slog"
	"time"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/nodestate/internal/rule"
)

// A Store writes node-state's tables.
type Store struct {
	Guard rule.Guard
	Log   *slog.Logger
	// Inventories is raised when one may be waiting to be judged.
	Inventories loop.Signal
}

// Apply writes a batch. Inventories are only set aside: they are judged once the nodes topic has
// been read as far as it went when they came.
func (s Store) Apply(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
	if err := applyGaps(ctx, tx, batch.Reports); err != nil {
		return err
	}
	var nodeReports []report.Report
	for _, r := range batch.Reports {
		if r.Message.GetUpdateNode() != nil {
			nodeReports = append(nodeReports, r)
		} else if body := r.Message.GetNodeInventory(); body != nil {
			tx.AfterCommit(s.Inventories.Raise)
			if err := inventory.AddPart(ctx, tx, r, body.GetPart(), body.GetVouched(), body.GetHostnames()); err != nil {
				return err
			}
		}
	}
	if err := applyNodeReports(ctx, tx, nodeReports); err != nil {
		return err
	}
	queueContacts(&tx.Last, batch.Reports)
	return nil
}

func applyNodeReports(ctx context.Context, tx *outbox.Tx, reports []report.Report) error {
	if len(reports) == 0 {
		return nil
	}
	set := nodeSet{}
	for _, r := range reports {
		set.expect(r)
	}
	if err := tx.Lock(ctx, xslices.Map(reports, func(r report.Report) string { return keyOf(r).String() })); err != nil {
		return err
	}
	if err := set.load(ctx, tx); err != nil {
		return err
	}
	if err := set.loadAbsences(ctx, tx); err != nil {
		return err
	}
	for _, r := range reports {
		body := r.Message.GetUpdateNode()
		n := set[keyOf(r)]
		if body.GetDelete() {
			n.note(n.Delete(rule.Removal{Stamp: r.Stamp, Reason: fleet.RemovedByDelete, MessageUUID: uuidOf(r), Restamped: r.Restamped}))
			continue
		}
		description, err := rule.Describe(body)
		if err != nil {
			return err
		}
		n.sight(r.Stamp, description)
		n.note(n.Update(r.Stamp, description, n.absences))
	}
	return set.queueSave(ctx, tx, &tx.Last)
}

func keyOf(r report.Report) fleet.NodeKey {
	return fleet.NodeKey{Backend: r.Backend, Hostname: r.Message.GetUpdateNode().GetHostname()}
}

func uuidOf(r report.Report) string {
	return safetext.Shorten(r.Message.GetUuid(), report.MaxNameBytes)
}

// RemoveSilent removes those of the nodes whose newest report is older than a time.
func RemoveSilent(ctx context.Context, tx *outbox.Tx, keys []fleet.NodeKey, at time.Time) error {
	if err := tx.Lock(ctx, xslices.Map(keys, fleet.NodeKey.String)); err != nil {
		return err
	}
	set := wholeNodes(keys)
	if err := set.load(ctx, tx); err != nil {
		return err
	}
	for _, n := range set {
		n.note(n.Miss(rule.Removal{Stamp: report.Stamp{Time: at, Received: at}, Reason: fleet.RemovedBySilence}))
	}
	return set.save(ctx, tx)
}
