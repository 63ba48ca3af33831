package nodes

import (
	"context"
	"slices"
	"time"

	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodes/rule"
)

// episodesPerChange keeps a node-change within Kafka's default limit, beside the largest description.
const episodesPerChange = 500

// loadCordons reads each node's cordons in Muster, except those that its first checkpoint sums up. The
// phases must have been loaded.
func loadCordons(ctx context.Context, q database.Querier, updates []*pastUpdate) error {
	keys := database.RowsOf(updates, func(row *database.Row, u *pastUpdate) {
		var checkpointAt time.Time
		if rule.StartsAtCheckpoint(u.before.Phases, u.since) {
			checkpointAt = u.before.Phases[0].First.Time
		}
		row.Index("place")
		setKey(row, u.NodeKey)
		row.Time("checkpoint_at", checkpointAt)
	})
	var (
		place  int
		cordon timeline.Cordon
	)
	columns := database.Columns{
		"k.place":      &place,
		"c.changed_at": database.TimeInto(&cordon.At),
		"c.cordoned":   &cordon.On,
	}
	return database.ForEach(ctx, q, columns, `
		SELECT {columns} FROM {rows} k,
		LATERAL (
			SELECT changed_at, cordoned FROM nodestate.cordon_changes
			WHERE (backend, hostname) = (k.backend, k.hostname) AND changed_at > coalesce(k.checkpoint_at, '-infinity') OFFSET 0
		) c ORDER BY k.place, c.changed_at`,
		keys, func() error {
			before := &updates[place].before
			before.Cordons = append(before.Cordons, cordon)
			return nil
		})
}

// attachEpisodes puts each node's updated episodes on its last changes, so that a removal is read
// together with its episode. If the node has too few changes to carry them, it is given snapshots.
func attachEpisodes(ctx context.Context, q database.Querier, updates []*pastUpdate) error {
	for _, u := range updates {
		parts := slices.Collect(slices.Chunk(u.episodes, episodesPerChange))
		for len(u.changes) < len(parts) {
			// A late report does not describe the node as it is now, so the details may not be at hand.
			if u.Description.Details == nil {
				err := q.QueryRow(ctx, `SELECT details FROM nodestate.nodes WHERE (backend, hostname) = ($1, $2)`,
					u.Backend, u.Hostname).Scan(&u.Description.Details)
				if err != nil {
					return err
				}
			}
			u.addChange(u.Snapshot())
		}
		carriers := u.changes[len(u.changes)-len(parts):]
		for i, part := range parts {
			carriers[i].Episodes = part
		}
	}
	return nil
}
