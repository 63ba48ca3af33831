package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/outbox"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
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
	backends, err := database.Values[string](ctx, in.Outbox.DB, `SELECT DISTINCT backend FROM taskfailure.failures WHERE NOT settled`)
	for _, backend := range backends {
		if err != nil {
			break
		}
		err = in.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
			if err := tx.Lock(ctx, []string{backend}); err != nil {
				return err
			}
			changed, err := in.tie(ctx, tx, backend)
			if err != nil {
				return err
			}
			more = more || len(changed) == failuresPerTransaction
			return in.regroup(ctx, tx, backend, changed)
		})
	}
	return more, err
}

// A settled failure has just been tied to its event.
type settled struct {
	Row int64
	// GroupedAt is zero for one that belongs in no incident.
	GroupedAt database.Time
	// Was is the incident that it has been in, if any, and From and To are that one's span.
	Was      string
	From, To database.Time
}

// tie finds the event behind each unsettled failure, and so whether it belongs in an incident. A
// task's own failure is put down to its node only if that was in trouble at the very time. A task that
// is lost with its node is grouped by when the node went, which can be minutes before it is given up.
func (in Incidents) tie(ctx context.Context, tx *outbox.Tx, backend string) ([]settled, error) {
	return database.Collect[settled](ctx, tx, `
		WITH tied AS (
			SELECT f.id, f.incident_id, e.kind, e.began_at, CASE
					WHEN f.class = 'node_lost' THEN least(f.failed_at, e.began_at)
					WHEN f.grave OR e.kind IS NOT NULL THEN f.failed_at
				END AS grouped_at
			FROM (SELECT * FROM taskfailure.failures WHERE backend = $1 AND NOT settled ORDER BY failed_at LIMIT $2) f
			LEFT JOIN LATERAL (
				SELECT e.kind, e.began_at
				FROM taskfailure.node_events e,
					LATERAL (SELECT f.failed_at BETWEEN e.began_at AND coalesce(e.ended_at, 'infinity') AS during) d
				WHERE (e.backend, e.hostname) = (f.backend, f.node) AND e.detail <> 'backend_retired'
					AND e.began_at <= f.failed_at + $3::interval AND coalesce(e.ended_at, 'infinity') >= f.failed_at - $3::interval
					AND CASE
						WHEN f.task_uuid IS NULL THEN e.began_at = f.failed_at AND e.kind <> 'node_pressure'
						WHEN f.class = 'node_lost' OR f.class = 'backend' THEN e.kind <> 'node_pressure'
						WHEN f.class = 'evicted' AND f.grave THEN true
						WHEN f.class = 'out_of_memory' THEN d.during AND e.detail = 'MemoryPressure'
						WHEN f.class = 'task' THEN d.during AND e.kind = 'node_not_ready'
					END
				ORDER BY d.during DESC, e.kind, abs(extract(epoch FROM e.began_at - f.failed_at)), e.began_at LIMIT 1
			) e ON true
		), written AS (
			UPDATE taskfailure.failures f SET settled = true, node_event = t.kind, node_event_at = t.began_at, grouped_at = t.grouped_at,
				incident_id = CASE WHEN t.grouped_at IS NOT NULL THEN f.incident_id END
			FROM tied t WHERE f.id = t.id RETURNING f.*
		), suspected AS (
			INSERT INTO taskfailure.suspects (backend, hostname)
			SELECT DISTINCT backend, node FROM written
			WHERE node <> '' AND (suspicious OR task_uuid IS NULL) AND failed_at > now() - $4::interval
			ON CONFLICT DO NOTHING
		)
		SELECT t.id, t.grouped_at, coalesce(i.id, ''), i.started_at, i.last_grouped_at
		FROM tied t LEFT JOIN taskfailure.incidents i ON i.id = t.incident_id`,
		backend, failuresPerTransaction, tieSlack, in.Fresh)
}

// regroup cuts afresh the stretch of time in which failures have changed.
func (in Incidents) regroup(ctx context.Context, tx *outbox.Tx, backend string, changed []settled) error {
	var from, to time.Time
	changedRows, stale := map[int64]bool{}, map[string]bool{}
	for _, f := range changed {
		changedRows[f.Row], stale[f.Was] = true, true
		for _, t := range []database.Time{f.GroupedAt, f.From, f.To} {
			if at := time.Time(t); !at.IsZero() {
				from, to = report.Earliest(from, at), report.Latest(to, at)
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
		id, taken := record.ChangeID(backend, first.Name, first.At.UnixMicro(), salt)[:incidentIDLength], false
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
		g.ID, database.Column(moved, func(m rule.Member) int64 { return m.Row }))
	if len(g.Absorbs) == 0 {
		return
	}
	// Waiting for these rows lets a replica that is announcing them finish first.
	writes.Queue(`SELECT FROM taskfailure.incidents WHERE id = ANY($1) FOR UPDATE`, g.Absorbs)
	writes.Queue(`
		WITH redirected AS (UPDATE taskfailure.incident_aliases SET incident_id = $1 WHERE incident_id = ANY($2)),
			added AS (INSERT INTO taskfailure.incident_aliases SELECT unnest($2::text[]), $1 ON CONFLICT DO NOTHING)
		UPDATE taskfailure.deliveries SET incident_id = $1 WHERE id IN (
			SELECT DISTINCT ON (webhook) id FROM taskfailure.deliveries WHERE incident_id = ANY($2) ORDER BY webhook, state)`,
		g.ID, g.Absorbs)
	// A webhook keeps one message for the whole: the one that it has had, if any.
	writes.Queue(`
		DELETE FROM taskfailure.deliveries WHERE incident_id = $1 AND id NOT IN (
			SELECT DISTINCT ON (webhook) id FROM taskfailure.deliveries WHERE incident_id = $1 ORDER BY webhook, state, attempts DESC)`, g.ID)
}

const summarize = `
	UPDATE taskfailure.incidents i SET (ended_at, classes, nodes, teams, lost_nodes, tasks, workflows, gpu_hours) = (
		SELECT max(greatest(failed_at, grouped_at)),
			coalesce(array_agg(DISTINCT class) FILTER (WHERE class IS NOT NULL), '{}'),
			coalesce(array_agg(DISTINCT node) FILTER (WHERE node <> ''), '{}'),
			coalesce(array_agg(DISTINCT team) FILTER (WHERE team <> ''), '{}'),
			count(DISTINCT node) FILTER (WHERE class = 'node_lost' AND node <> ''), count(task_uuid),
			count(DISTINCT nullif(workflow_uuid, '')), round(sum(gpu_hours::numeric), 3)
		FROM taskfailure.failures WHERE incident_id = i.id)
	WHERE id = ANY($1)`
