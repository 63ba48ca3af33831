package store

import (
	"context"
	"slices"
	"time"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
)

// An episodeRow's JSON names are the columns of its table.
type episodeRow struct {
	Backend  string `json:"backend"`
	Hostname string `json:"hostname"`
	Revision int64  `json:"revision"`
	timeline.Episode
}

func episodesIn(changes []fleet.NodeChange) (rows []episodeRow) {
	for _, change := range changes {
		key := change.NodeKey
		for _, e := range change.Episodes {
			if episode := timeline.EpisodeOf(e); !episode.BeganAt.IsZero() {
				rows = append(rows, episodeRow{key.Backend, key.Hostname, change.Revision, episode})
			}
		}
	}
	return rows
}

// saveEpisodes also judges again the failures that they could explain. The backends must be locked.
func saveEpisodes(ctx context.Context, tx *outbox.Tx, rows []episodeRow) error {
	if len(rows) == 0 {
		return nil
	}
	saved, err := database.Collect[moment](ctx, tx, `
		WITH saved AS (
			INSERT INTO taskfailure.episodes AS e (backend, hostname, condition, began_at, kind, event, ended_at, recovered_at,
				down_at, ready_at, removed_at, removal, grace, withdrawn, revision, due_at)
			SELECT DISTINCT ON (1, 2, 3, 4) backend, hostname, coalesce(condition, ''), began_at, kind, event, ended_at, recovered_at,
				down_at, ready_at, removed_at, removal, coalesce(grace, 0), coalesce(withdrawn, false), revision,
				now() + make_interval(secs => CASE WHEN withdrawn THEN 0 ELSE coalesce(grace, 0) / 1e9 END)
			FROM jsonb_populate_recordset(NULL::taskfailure.episodes, $1) ORDER BY 1, 2, 3, 4, revision DESC
			ON CONFLICT (backend, hostname, condition, began_at) DO UPDATE SET
				kind = excluded.kind, event = excluded.event, ended_at = excluded.ended_at, recovered_at = excluded.recovered_at,
				down_at = excluded.down_at, ready_at = excluded.ready_at, removed_at = excluded.removed_at, removal = excluded.removal,
				grace = excluded.grace, withdrawn = excluded.withdrawn, revision = excluded.revision, due_at = excluded.due_at, recorded_at = now()
			WHERE excluded.revision > e.revision
			RETURNING backend, hostname, began_at
		)
		SELECT backend, hostname, min(began_at) FROM saved GROUP BY 1, 2`, rows)
	if err != nil {
		return err
	}
	return judgeAgain(ctx, tx, saved)
}

// judgeAgain holds the failures on each node, from a moment on, against its episodes as they now are.
func judgeAgain(ctx context.Context, tx *outbox.Tx, since []moment) error {
	if len(since) == 0 {
		return nil
	}
	keys, err := database.Collect[rule.Key](ctx, tx, `
		SELECT DISTINCT f.backend, f.task_uuid, f.retry_id FROM unnest($1::text[], $2::text[], $3::timestamptz[]) k (backend, node, since)
		JOIN taskfailure.failures f ON (f.backend, f.node) = (k.backend, k.node) AND f.failed_at >= k.since - $4::interval
		WHERE f.task_uuid IS NOT NULL AND f.class IS NOT NULL`, append(momentColumns(since), rule.Slack)...)
	if err != nil {
		return err
	}
	return revise(ctx, tx, keys, func(*attemptSet, *attempt) {})
}

// A moment is a time on a node.
type moment struct {
	fleet.NodeKey
	At time.Time
}

func momentColumns(moments []moment) []any {
	return append(nodeColumns(xslices.Map(moments, func(m moment) fleet.NodeKey { return m.NodeKey })),
		xslices.Map(moments, func(m moment) time.Time { return m.At }))
}

// episodesAround reads what Judge needs for each moment: a few rows, however long the node's history.
func episodesAround(ctx context.Context, q database.Querier, moments []moment) (map[moment][]timeline.Episode, error) {
	found := map[moment][]timeline.Episode{}
	if len(moments) == 0 {
		return found, nil
	}
	var (
		place       int
		episode     timeline.Episode
		graceIsOver bool
	)
	return found, database.Each(ctx, q, `
		SELECT k.place, to_json(e), e.due_at IS NULL
		FROM unnest($1::text[], $2::text[], $3::timestamptz[]) WITH ORDINALITY k (backend, hostname, at, place), unnest($4::text[]) c (condition),
		LATERAL (
			(SELECT * FROM taskfailure.episodes WHERE (backend, hostname, condition) = (k.backend, k.hostname, c.condition)
				AND began_at <= k.at AND NOT withdrawn ORDER BY began_at DESC LIMIT 1)
			UNION ALL
			(SELECT * FROM taskfailure.episodes WHERE (backend, hostname, condition) = (k.backend, k.hostname, c.condition)
				AND began_at > k.at AND began_at <= k.at + $5::interval AND NOT withdrawn ORDER BY began_at LIMIT 1)
		) e ORDER BY k.place, e.began_at, e.condition`,
		append(momentColumns(moments), slices.Concat([]string{""}, timeline.Pressures), rule.Slack), []any{&place, &episode, &graceIsOver},
		func() error {
			// Blame is compared whole, so its times must all be in one zone.
			if episode.BeganAt = episode.BeganAt.UTC(); graceIsOver {
				episode.Grace = 0
			}
			found[moments[place-1]], episode = append(found[moments[place-1]], episode), timeline.Episode{}
			return nil
		})
}
