package store

import (
	"context"
	"slices"
	"time"

	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
)

// episodesPerChange keeps a node-change within Kafka's default limit, beside the largest description.
const episodesPerChange = 500

// loadCordons reads those that the revisits' first standings do not sum up.
func loadCordons(ctx context.Context, q database.Querier, revisits []*revisit) error {
	after := func(r *revisit) time.Time {
		if rule.Anchored(r.runs, r.since) {
			return r.runs[0].First.Time
		}
		return time.Time{}
	}
	var (
		place  int
		cordon timeline.Cordon
	)
	return database.Each(ctx, q, `
		SELECT k.place, c.* FROM unnest($1::text[], $2::text[], $3::timestamptz[]) WITH ORDINALITY k (backend, hostname, since, place),
		LATERAL (
			SELECT changed_at, cordoned FROM nodestate.cordon_changes
			WHERE (backend, hostname) = (k.backend, k.hostname) AND changed_at > k.since OFFSET 0
		) c ORDER BY k.place, c.changed_at`,
		revisitKeys(revisits, after), []any{&place, database.TimeInto(&cordon.At), &cordon.On},
		func() error {
			revisits[place-1].cordons = append(revisits[place-1].cordons, cordon)
			return nil
		})
}

// announceEpisodes puts the news of each node's episodes on its changes, last first, so that a
// removal is read together with its episode. Snapshots carry what is left over.
func announceEpisodes(ctx context.Context, q database.Querier, revisits []*revisit) error {
	for _, r := range revisits {
		parts := slices.Collect(slices.Chunk(r.episodes, episodesPerChange))
		for len(r.changes) < len(parts) {
			// A late report has brought no description of the node as it is now.
			if r.Description.Details == nil {
				err := q.QueryRow(ctx, `SELECT details FROM nodestate.nodes WHERE (backend, hostname) = ($1, $2)`,
					r.Backend, r.Hostname).Scan(&r.Description.Details)
				if err != nil {
					return err
				}
			}
			r.note(r.Snapshot())
		}
		for i, part := range parts {
			r.changes[len(r.changes)-len(parts)+i].Episodes = part
		}
	}
	return nil
}
