package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/rule"
)

const (
	failuresPerTransaction = 5000
	incidentIDLength       = 12
)

// Incidents groups failures, away from the path of reports, which only marks them as unsettled.
type Incidents struct {
	rule.Grouping
	// Gather is how long a failure's companions get to arrive before anything is done about it.
	Gather time.Duration
	// Fresh is the age, by its own time, after which a failure is history that nobody is told of.
	Fresh time.Duration

	Outbox *outbox.Outbox
}

// Settle is a pass that brings incidents up to date with the failures.
func (in Incidents) Settle(ctx context.Context) (more bool, err error) {
	backends, err := database.Values[string](ctx, in.Outbox.DB, `
		SELECT backend FROM taskfailure.failures WHERE NOT settled UNION SELECT backend FROM taskfailure.episodes WHERE due_at <= now()`)
	if err != nil {
		return false, err
	}
	return in.eachBackend(ctx, backends, func(tx *outbox.Tx, backend string) (bool, error) {
		moreEpisodes, err := saveNodeFailures(ctx, tx, backend)
		if err != nil {
			return false, err
		}
		changed, err := takeUnsettled(ctx, tx, backend)
		if err != nil {
			return false, err
		}
		return moreEpisodes || len(changed) == failuresPerTransaction, in.regroup(ctx, tx, backend, changed)
	})
}

// eachBackend runs step for each backend, locked in a transaction of its own so that a busy one holds
// no other's lock. It says whether any step has more to do.
func (in Incidents) eachBackend(ctx context.Context, backends []string, step func(*outbox.Tx, string) (bool, error)) (more bool, err error) {
	for _, backend := range backends {
		err := in.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
			if err := tx.Lock(ctx, []string{backend}); err != nil {
				return err
			}
			unfinished, err := step(tx, backend)
			more = more || unfinished
			return err
		})
		if err != nil {
			return more, err
		}
	}
	return more, nil
}

// A settled failure is one that has changed since incidents were last cut.
type settled struct {
	Row int64
	// GroupedAt is zero for one that belongs in no incident.
	GroupedAt database.Time
	// Was is the incident that it has been in, if any, and From and To are that one's span.
	Was      string
	From, To database.Time
}

// takeUnsettled also has the records of their nodes looked at.
func takeUnsettled(ctx context.Context, tx *outbox.Tx, backend string) ([]settled, error) {
	return database.Collect[settled](ctx, tx, `
		WITH taken AS (
			SELECT id, incident_id FROM taskfailure.failures WHERE backend = $1 AND NOT settled ORDER BY failed_at LIMIT $2
		), written AS (
			UPDATE taskfailure.failures f SET settled = true, incident_id = CASE WHEN f.grouped_at IS NOT NULL THEN f.incident_id END
			FROM taken t WHERE f.id = t.id RETURNING f.id, f.node, f.counts, f.grouped_at, t.incident_id
		), suspected AS (
			INSERT INTO taskfailure.suspects (backend, hostname)
			SELECT DISTINCT $1, node FROM written w
			WHERE node <> '' AND (counts > 0 OR EXISTS (SELECT FROM taskfailure.flags WHERE (backend, hostname) = ($1, w.node)))
			ON CONFLICT DO NOTHING
		)
		SELECT w.id, w.grouped_at, coalesce(i.id, ''), i.started_at, i.last_grouped_at
		FROM written w LEFT JOIN taskfailure.incidents i ON i.id = w.incident_id`, backend, failuresPerTransaction)
}

// regroup cuts afresh the stretch of time in which failures have changed.
func (in Incidents) regroup(ctx context.Context, tx *outbox.Tx, backend string, changed []settled) error {
	var from, to time.Time
	changedRows, stale := map[int64]bool{}, map[string]bool{}
	for _, f := range changed {
		changedRows[f.Row], stale[f.Was] = true, true
		for _, t := range []database.Time{f.GroupedAt, f.From, f.To} {
			if at := time.Time(t); !at.IsZero() {
				from, to = times.Earliest(from, at), times.Latest(to, at)
			}
		}
	}
	if from.IsZero() {
		return nil
	}
	members, err := in.membersAround(ctx, tx, backend, from, to)
	if err != nil {
		return err
	}
	groups := in.Group(members)
	for _, g := range groups {
		for _, m := range g.Members {
			if m.Incident != g.ID || changedRows[m.Row] {
				stale[m.Incident], stale[g.ID] = true, true
			}
		}
	}
	var writes pgx.Batch
	var kept []string
	for _, g := range groups {
		if !stale[g.ID] {
			continue
		}
		if g.ID == "" {
			if g.ID, err = newIncidentID(ctx, tx, backend, g.Members[0]); err != nil {
				return err
			}
		}
		queueGroup(&writes, backend, g)
		kept = append(kept, g.ID)
	}
	for _, id := range kept {
		delete(stale, id)
	}
	for id := range stale {
		writes.Queue(`DELETE FROM taskfailure.incidents WHERE id = $1`, id)
	}
	writes.Queue(summarize, kept)
	writes.Queue(`UPDATE taskfailure.told SET due_at = now() WHERE incident_id = ANY($1)`, slices.AppendSeq(kept, maps.Keys(stale)))
	return tx.SendBatch(ctx, &writes).Close()
}

// membersAround widens a span to whole incidents, and forward to a gap that no change in it can close.
func (in Incidents) membersAround(ctx context.Context, tx *outbox.Tx, backend string, from, to time.Time) ([]rule.Member, error) {
	return database.Collect[rule.Member](ctx, tx, `
		WITH RECURSIVE reach (at) AS (
			SELECT $3::timestamptz
			UNION ALL
			SELECT (SELECT max(grouped_at) FROM taskfailure.failures WHERE backend = $1 AND grouped_at > at AND grouped_at <= at + $4::interval)
			FROM reach WHERE at IS NOT NULL
		)
		SELECT id, grouped_at, concat_ws('/', node, task_uuid, retry_id) COLLATE "C" AS name, coalesce(incident_id, '')
		FROM taskfailure.failures
		WHERE backend = $1 AND grouped_at <= (SELECT max(at) FROM reach) AND grouped_at >= least($2::timestamptz,
			(SELECT started_at FROM taskfailure.incidents WHERE backend = $1 AND last_grouped_at >= $2::timestamptz - $4::interval
				ORDER BY last_grouped_at LIMIT 1))
		ORDER BY grouped_at, name`, backend, from, to, in.Window)
}

// newIncidentID names an incident after its first failure, so that a rebuild is likely to repeat it.
func newIncidentID(ctx context.Context, q database.Querier, backend string, first rule.Member) (string, error) {
	for salt := 0; ; salt++ {
		id, taken := fleet.ChangeID(backend, first.Name, first.At.UnixMicro(), salt)[:incidentIDLength], false
		if err := q.QueryRow(ctx, `SELECT EXISTS (SELECT FROM taskfailure.incidents WHERE id = $1)`, id).Scan(&taken); err != nil || !taken {
			return id, err
		}
	}
}

func queueGroup(writes *pgx.Batch, backend string, g rule.Group) {
	writes.Queue(`
		WITH revived AS (DELETE FROM taskfailure.incident_aliases WHERE alias = $1)
		INSERT INTO taskfailure.incidents (id, backend, started_at, last_grouped_at) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET started_at = $3, last_grouped_at = $4, updated_at = now(), is_news = true`,
		g.ID, backend, g.Members[0].At, g.Members[len(g.Members)-1].At)
	moved := slices.DeleteFunc(slices.Clone(g.Members), func(m rule.Member) bool { return m.Incident == g.ID })
	writes.Queue(`UPDATE taskfailure.failures SET incident_id = $1 WHERE id = ANY($2)`,
		g.ID, xslices.Map(moved, func(m rule.Member) int64 { return m.Row }))
	if len(g.Absorbs) == 0 {
		return
	}
	writes.Queue(`
		WITH redirected AS (UPDATE taskfailure.incident_aliases SET incident_id = $1 WHERE incident_id = ANY($2))
		INSERT INTO taskfailure.incident_aliases SELECT unnest($2::text[]), $1 ON CONFLICT DO NOTHING`, g.ID, g.Absorbs)
}

const summarize = `
	UPDATE taskfailure.incidents i SET resolved_at = (
		SELECT CASE WHEN bool_and(recovered_at IS NOT NULL) THEN max(recovered_at) END FROM taskfailure.incident_episodes WHERE incident_id = i.id
	), (ended_at, classes, nodes, teams, workloads, lost_nodes, tasks, workflows, gpu_hours) = (
		SELECT max(greatest(failed_at, grouped_at)),
			coalesce(array_agg(DISTINCT class) FILTER (WHERE class IS NOT NULL), '{}'),
			coalesce(array_agg(DISTINCT node) FILTER (WHERE node <> ''), '{}'),
			coalesce(array_agg(DISTINCT team) FILTER (WHERE team <> ''), '{}'),
			(coalesce(array_agg(DISTINCT workload COLLATE "C") FILTER (WHERE workload <> ''), '{}'))[:100],
			count(DISTINCT node) FILTER (WHERE class = 'node_lost' AND node <> ''), count(task_uuid),
			count(DISTINCT nullif(workflow_uuid, '')), round(sum(gpu_hours::numeric), 3)
		FROM taskfailure.failures WHERE incident_id = i.id)
	WHERE id = ANY($1)`
