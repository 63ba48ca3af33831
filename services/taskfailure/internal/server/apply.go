package server

import (
	"context"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/taskfailure/internal/attempts"
	"example.com/muster/services/taskfailure/internal/divisions"
	"example.com/muster/services/taskfailure/internal/episodes"
	"example.com/muster/services/taskfailure/internal/gpufaults"
	"example.com/muster/services/taskfailure/internal/incidents"
	"example.com/muster/services/taskfailure/internal/quarantine"
	"example.com/muster/services/taskfailure/internal/suspensions"
)

// Apply returns the consumer's function. It locks a batch's backends once, and gives each subject its
// part. What the batch says of nodes is written first, so that its reports of tasks are applied in the light of it.
func Apply(writer attempts.Writer) consume.ApplyFunc {
	return func(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
		// This comes before any lock, since a chore's step takes its own row first and locks second.
		if err := attempts.RepairGaps(ctx, tx, batch.Reports); err != nil {
			return err
		}
		quarantined, err := quarantine.FilterChanges(ctx, tx, batch.NodeChanges)
		if err != nil {
			return err
		}
		divided, err := divisions.Changed(ctx, tx, batch.NodeChanges)
		if err != nil {
			return err
		}
		if err := writer.AddInventoryParts(ctx, tx, batch.Reports); err != nil {
			return err
		}
		removals := fleet.Removals(batch.NodeChanges)
		aboutEpisodes := episodes.ChangesAbout(batch.NodeChanges)

		var backends []string
		for _, change := range quarantined {
			backends = append(backends, change.Backend)
		}
		for _, node := range divided {
			backends = append(backends, node.Backend)
		}
		for _, removal := range removals {
			backends = append(backends, removal.Backend)
		}
		for _, change := range aboutEpisodes {
			backends = append(backends, change.Backend)
		}
		for _, change := range batch.DeviceChanges {
			backends = append(backends, change.GetBackend())
		}
		for _, report := range batch.Reports {
			backends = append(backends, report.Backend)
		}
		if len(backends) == 0 {
			return nil
		}
		if err := tx.Lock(ctx, backends); err != nil {
			return err
		}
		tx.AfterCommit(writer.Written.Raise)

		quarantine.QueueChanges(&tx.Last, quarantined)
		redividedSince, err := divisions.Save(ctx, tx, divided)
		if err != nil {
			return err
		}
		if err := attempts.RecountGPUHours(ctx, tx, redividedSince); err != nil {
			return err
		}
		if err := writer.ApplyRemovals(ctx, tx, removals); err != nil {
			return err
		}
		if err := applyTroubles(ctx, tx, aboutEpisodes, batch.DeviceChanges); err != nil {
			return err
		}
		if len(aboutEpisodes)+len(batch.DeviceChanges) > 0 {
			tx.AfterCommit(writer.RunInTrouble.Raise)
		}
		if err := suspensions.Save(ctx, tx, batch.Reports); err != nil {
			return err
		}
		return writer.ApplyReports(ctx, tx, batch.Reports)
	}
}

// applyTroubles stores nodes' episodes and GPUs' faults, and classifies again the failures that they may explain.
func applyTroubles(ctx context.Context, tx *outbox.Tx, nodes []fleet.NodeChange, devices []*musterv1.DeviceChange) error {
	changedSince, err := episodes.Save(ctx, tx, nodes)
	if err != nil {
		return err
	}
	faults, err := gpufaults.Save(ctx, tx, devices, changedSince)
	if err != nil {
		return err
	}
	if err := incidents.SaveGPUFailures(ctx, tx, faults); err != nil {
		return err
	}
	for _, fault := range faults {
		changedSince = append(changedSince, fault.Start())
	}
	return attempts.Reclassify(ctx, tx, changedSince)
}
