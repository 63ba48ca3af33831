package incidents

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/taskfailure/internal/backendlock"
	"example.com/muster/services/taskfailure/internal/episodes"
	"example.com/muster/services/taskfailure/internal/incidents/rule"
	"example.com/muster/services/taskfailure/internal/webhooks"
)

const (
	failuresPerTransaction = 5000
	incidentIDLength       = 12
)

// A Grouper brings incidents up to date with the failures.
type Grouper struct {
	rule.Grouping
	Outbox *outbox.Outbox
	// Reclassify classifies the failed attempts on each node again, from a moment on.
	Reclassify func(context.Context, *outbox.Tx, []episodes.Moment) error
}

// GroupingDue is when a Grouper has work.
var GroupingDue = owner.Due{SQL: `
	(SELECT now() FROM taskfailure.failures WHERE NOT settled LIMIT 1)
	UNION ALL SELECT due_at FROM taskfailure.episodes WHERE due_at IS NOT NULL`}

// Pass groups some of each backend's changed failures, and says whether more are waiting.
func (g Grouper) Pass(ctx context.Context) (more bool, err error) {
	backends, err := database.Values[string](ctx, g.Outbox.DB, `
		SELECT backend FROM taskfailure.failures WHERE NOT settled
		UNION SELECT backend FROM taskfailure.episodes WHERE due_at <= now()`)
	if err != nil {
		return false, err
	}
	return backendlock.Each(ctx, g.Outbox, backends, g.groupBackend)
}

func (g Grouper) groupBackend(ctx context.Context, tx *outbox.Tx, backend string) (more bool, err error) {
	moreEpisodes, err := g.saveNodeFailures(ctx, tx, backend)
	if err != nil {
		return false, err
	}
	changed, err := takeChanged(ctx, tx, backend)
	if err != nil {
		return false, err
	}
	return moreEpisodes || len(changed) == failuresPerTransaction, g.regroup(ctx, tx, backend, changed)
}

// A changedFailure has changed since it was last grouped.
type changedFailure struct {
	id int64
	// groupedAt is zero for a failure that belongs in no incident.
	groupedAt time.Time
	// incident is the one that the failure has been in, if any, and the times are that incident's span.
	incident                 string
	incidentFrom, incidentTo time.Time
}

// takeChanged marks some failures as settled and returns them. It also queues their nodes for a review of
// their flags. A GPU's fault may bear on the flag of any node where that GPU has failed.
func takeChanged(ctx context.Context, tx *outbox.Tx, backend string) ([]*changedFailure, error) {
	columns := func(f *changedFailure) database.Columns {
		return database.Columns{
			"w.id":               &f.id,
			"w.grouped_at":       database.TimeInto(&f.groupedAt),
			"coalesce(i.id, '')": &f.incident,
			"i.started_at":       database.TimeInto(&f.incidentFrom),
			"i.last_grouped_at":  database.TimeInto(&f.incidentTo),
		}
	}
	return database.All(ctx, tx, columns, `
		WITH taken AS (
			SELECT id, incident_id FROM taskfailure.failures WHERE backend = @backend AND NOT settled ORDER BY failed_at LIMIT @limit
		), written AS (
			UPDATE taskfailure.failures f SET settled = true, incident_id = CASE WHEN f.grouped_at IS NOT NULL THEN f.incident_id END
			FROM taken t WHERE f.id = t.id RETURNING f.id, f.node, f.gpu_uuid, f.counts, f.grouped_at, t.incident_id
		), suspected AS (
			INSERT INTO taskfailure.suspects (backend, hostname)
			SELECT @backend, node FROM written w
			WHERE node <> '' AND (counts > 0 OR EXISTS (SELECT FROM taskfailure.flags WHERE (backend, hostname) = (@backend, w.node)))
			UNION
			SELECT f.backend, f.node FROM written w, LATERAL (
				SELECT backend, node FROM taskfailure.failures WHERE gpu_uuid = w.gpu_uuid OFFSET 0) f
			WHERE w.gpu_uuid <> ''
			ON CONFLICT DO NOTHING
		)
		SELECT {columns} FROM written w LEFT JOIN taskfailure.incidents i ON i.id = w.incident_id`,
		database.Args{"backend": backend, "limit": failuresPerTransaction})
}

// regroup groups afresh the stretch of time in which failures have changed, and writes the incidents that differ.
func (g Grouper) regroup(ctx context.Context, tx *outbox.Tx, backend string, changed []*changedFailure) error {
	from, to := spanOf(changed)
	if from.IsZero() {
		return nil
	}
	members, err := g.membersAround(ctx, tx, backend, from, to)
	if err != nil {
		return err
	}
	groups := g.Group(members)
	dirty := dirtyIncidents(changed, groups)
	var (
		writes pgx.Batch
		kept   []string
	)
	for _, group := range groups {
		if !dirty[group.ID] {
			continue
		}
		if group.ID == "" {
			group.ID, err = newIncidentID(ctx, tx, backend, group.Members[0])
			if err != nil {
				return err
			}
		}
		queueGroup(&writes, backend, group)
		kept = append(kept, group.ID)
	}
	for _, id := range kept {
		delete(dirty, id)
	}
	// A dirty incident that no group has kept was merged into another, or has no failures left.
	gone := slices.Collect(maps.Keys(dirty))
	for _, id := range gone {
		writes.Queue(`DELETE FROM taskfailure.incidents WHERE id = $1`, id)
	}
	queueTotals(&writes, kept)
	webhooks.QueueIncidentsChanged(&writes, slices.Concat(kept, gone))
	return tx.SendBatch(ctx, &writes).Close()
}

// spanOf covers the failures and the incidents that they have been in. It is zero if none is or was in one.
func spanOf(changed []*changedFailure) (from, to time.Time) {
	for _, f := range changed {
		for _, at := range []time.Time{f.groupedAt, f.incidentFrom, f.incidentTo} {
			from = times.Earliest(from, at)
			to = times.Latest(to, at)
		}
	}
	return from, to
}

// dirtyIncidents are those that gain or lose a failure, or have one that changed. The empty id stands for all new ones.
func dirtyIncidents(changed []*changedFailure, groups []rule.Group) map[string]bool {
	dirty := map[string]bool{}
	isChanged := map[int64]bool{}
	for _, f := range changed {
		dirty[f.incident] = true
		isChanged[f.id] = true
	}
	for _, group := range groups {
		for _, m := range group.Members {
			if m.Incident != group.ID || isChanged[m.ID] {
				dirty[m.Incident] = true
				dirty[group.ID] = true
			}
		}
	}
	return dirty
}

// membersAround reads the failures of a span. It widens the span back to the start of an incident, and
// forward to a gap that no change within the span can close.
func (g Grouper) membersAround(ctx context.Context, tx *outbox.Tx, backend string, from, to time.Time) ([]rule.Member, error) {
	return database.Structs[rule.Member](ctx, tx, `
		WITH RECURSIVE reach (at) AS (
			SELECT @to::timestamptz
			UNION ALL
			SELECT (
				SELECT max(grouped_at) FROM taskfailure.failures
				WHERE backend = @backend AND grouped_at > at AND grouped_at <= at + @window::interval)
			FROM reach WHERE at IS NOT NULL
		)
		SELECT id, grouped_at AS at, concat_ws('/', node, task_uuid, retry_id, gpu_uuid) COLLATE "C" AS name,
			coalesce(incident_id, '') AS incident
		FROM taskfailure.failures
		WHERE backend = @backend AND grouped_at <= (SELECT max(at) FROM reach) AND grouped_at >= least(@from::timestamptz, (
			SELECT started_at FROM taskfailure.incidents
			WHERE backend = @backend AND last_grouped_at >= @from::timestamptz - @window::interval
			ORDER BY last_grouped_at LIMIT 1))
		ORDER BY grouped_at, name`,
		database.Args{"backend": backend, "from": from, "to": to, "window": g.Window})
}

// newIncidentID names an incident after its first failure, so that a rebuild is likely to repeat the name.
func newIncidentID(ctx context.Context, q database.Querier, backend string, first rule.Member) (string, error) {
	for salt := 0; ; salt++ {
		id := fleet.ChangeID(backend, first.Name, first.At.UnixMicro(), salt)[:incidentIDLength]
		var taken bool
		err := q.QueryRow(ctx, `SELECT EXISTS (SELECT FROM taskfailure.incidents WHERE id = $1)`, id).Scan(&taken)
		if err != nil || !taken {
			return id, err
		}
	}
}

// queueGroup writes an incident, moves its new members to it, and leads the ids that it has absorbed to it.
func queueGroup(writes *pgx.Batch, backend string, group rule.Group) {
	writes.Queue(`
		WITH revived AS (DELETE FROM taskfailure.incident_aliases WHERE alias = @id)
		INSERT INTO taskfailure.incidents (id, backend, started_at, last_grouped_at)
		VALUES (@id, @backend, @started_at, @last_grouped_at)
		ON CONFLICT (id) DO UPDATE SET started_at = @started_at, last_grouped_at = @last_grouped_at,
			updated_at = now(), is_news = true`,
		database.Args{
			"id":              group.ID,
			"backend":         backend,
			"started_at":      group.Members[0].At,
			"last_grouped_at": group.Members[len(group.Members)-1].At,
		})
	var moved []int64
	for _, m := range group.Members {
		if m.Incident != group.ID {
			moved = append(moved, m.ID)
		}
	}
	writes.Queue(`UPDATE taskfailure.failures SET incident_id = $1 WHERE id = ANY($2)`, group.ID, moved)
	if len(group.Absorbs) == 0 {
		return
	}
	writes.Queue(`
		WITH redirected AS (UPDATE taskfailure.incident_aliases SET incident_id = @id WHERE incident_id = ANY(@absorbed))
		INSERT INTO taskfailure.incident_aliases (alias, incident_id) SELECT unnest(@absorbed::text[]), @id ON CONFLICT DO NOTHING`,
		database.Args{"id": group.ID, "absorbed": group.Absorbs})
}

// queueTotals sums up the incidents' failures. An incident is resolved once every episode behind it has
// recovered, and every fault of a GPU has ended.
func queueTotals(writes *pgx.Batch, ids []string) {
	const totals = `classes, nodes, teams, workloads, lost_nodes, tasks, workflows, runs, run_count`
	writes.Queue(`
		UPDATE taskfailure.incidents i SET resolved_at = (
			SELECT CASE WHEN bool_and(recovered_at IS NOT NULL) THEN max(recovered_at) END
			FROM (
				SELECT recovered_at FROM taskfailure.incident_episodes WHERE incident_id = i.id
				UNION ALL SELECT ended_at FROM taskfailure.incident_gpu_faults WHERE incident_id = i.id) trouble
		), (gpus, gpu_count) = (
			SELECT coalesce(to_jsonb((array_agg(to_jsonb(gpu) ORDER BY hostname, index, uuid))[:100]), '[]'), count(*)
			FROM (
				SELECT DISTINCT ON (hostname, identity) hostname, uuid, index, summary, action
				FROM taskfailure.incident_gpu_faults, coalesce(nullif(uuid, ''), index::text) identity
				WHERE incident_id = i.id ORDER BY hostname, identity, began_at) gpu
		), ended_at = (
			SELECT max(greatest(failed_at, grouped_at)) FROM taskfailure.failures WHERE incident_id = i.id
		), (`+totals+`, gpu_hours) = (SELECT `+totals+`, gpu_hours_lost FROM `+views.IncidentTotals("incident_id = i.id")+`)
		WHERE id = ANY(@ids)`, database.Args{"ids": ids})
}
