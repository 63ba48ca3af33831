package quarantine

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/storage/database"
)

// FilterChanges keeps the changes of nodes in quarantine. It only reads, so it can tell which backends to lock.
func FilterChanges(ctx context.Context, q database.Querier, changes []fleet.NodeChange) ([]fleet.NodeChange, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	rows := database.RowsOf(changes, func(row *database.Row, c fleet.NodeChange) { setNode(row, c.NodeKey) })
	quarantined, err := database.Structs[fleet.NodeKey](ctx, q, `
		SELECT backend, hostname FROM taskfailure.flags
		WHERE quarantine IN ('pending', 'cordoned') AND (backend, hostname) IN (SELECT backend, hostname FROM {rows} k)`, rows)
	isOther := func(c fleet.NodeChange) bool { return !slices.Contains(quarantined, c.NodeKey) }
	return slices.DeleteFunc(slices.Clone(changes), isOther), err
}

// QueueChanges notices that a person has lifted a quarantine. The backends must be locked.
//
// Say that revision 7 of a node is the first to show Muster's cordon. Revision 6 lacks it too, and may be
// read later or twice. So only a revision after 7 that lacks the cordon ends the quarantine.
func QueueChanges(statements *pgx.Batch, changes []fleet.NodeChange) {
	rows := database.RowsOf(changes, func(row *database.Row, c fleet.NodeChange) {
		setNode(row, c.NodeKey)
		row.BigInt("revision", c.Revision)
		row.Bool("ours", c.Cordon.GetBy() == Caller)
	})
	rows.Queue(statements, `
		UPDATE taskfailure.flags f SET cordon_revision = coalesce(f.cordon_revision, c.first_ours),
			quarantine = CASE WHEN c.last_other > coalesce(f.cordon_revision, c.first_ours) THEN 'lifted' ELSE f.quarantine END
		FROM (
			SELECT backend, hostname,
				min(revision) FILTER (WHERE ours) AS first_ours, max(revision) FILTER (WHERE NOT ours) AS last_other
			FROM {rows} k GROUP BY backend, hostname
		) c WHERE (f.backend, f.hostname) = (c.backend, c.hostname) AND f.quarantine IN ('pending', 'cordoned')`)
}
