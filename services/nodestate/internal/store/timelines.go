package store

import (
	"context"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/storage/database"
)

// moveOfflinePeriods follows a CTE named moved, of the backends that have just gone offline or
// come back. A period runs from the last word before the silence to the first after it.
const moveOfflinePeriods = `
	opened AS (
		INSERT INTO nodestate.offline_periods (backend, began_at)
		SELECT name, date_trunc('second', last_heard_at) FROM moved WHERE NOT online
		ON CONFLICT (backend, began_at) DO UPDATE SET ended_at = NULL
	), closed AS (
		UPDATE nodestate.offline_periods p SET ended_at = date_trunc('second', last_heard_at)
		FROM moved WHERE online AND p.backend = name AND p.ended_at IS NULL
	)`

// OfflinePeriods lists all that are kept.
func OfflinePeriods(ctx context.Context, q database.Querier) (periods []*musterv1.OfflinePeriod, err error) {
	var (
		backend      string
		began, ended time.Time
	)
	err = database.Each(ctx, q, `SELECT backend, began_at, ended_at FROM nodestate.v1_offline_periods`,
		nil, []any{&backend, &began, database.TimeInto(&ended)}, func() error {
			periods = append(periods, &musterv1.OfflinePeriod{Backend: backend, StartTime: times.ToProto(began), EndTime: times.ToProto(ended)})
			return nil
		})
	return periods, err
}

const (
	// standing gives the first four fields of a Timeline for the node k.
	standing = `k.backend, k.hostname,
		ARRAY(SELECT DISTINCT pool FROM nodestate.v1_node_pools p WHERE (p.backend, p.hostname) = (k.backend, k.hostname) ORDER BY pool),
		EXISTS (SELECT FROM nodestate.nodes n WHERE (n.backend, n.hostname) = (k.backend, k.hostname) AND n.present)`

	existingNodes = `
		SELECT ` + standing + `, NULL::jsonb FROM (
			SELECT backend, hostname FROM nodestate.nodes WHERE present AND (backend, hostname) > ($1, $2) ORDER BY 1, 2 LIMIT 2000
		) k ORDER BY 1, 2`

	changedNodes = `
		SELECT ` + standing + `, jsonb_build_object(
			'phases', (
				SELECT jsonb_agg(facts || jsonb_build_object('at', began_at) ORDER BY began_at, received_at)
				FROM nodestate.v1_node_phases p WHERE (p.backend, p.hostname) = (k.backend, k.hostname)),
			'cordons', (
				SELECT jsonb_agg(jsonb_build_object('at', changed_at, 'on', cordoned) ORDER BY changed_at)
				FROM nodestate.cordon_changes c WHERE (c.backend, c.hostname) = (k.backend, k.hostname)))
		FROM (
			(SELECT DISTINCT backend, hostname FROM nodestate.phases
				WHERE recorded_at >= $3 AND (backend, hostname) > ($1, $2) ORDER BY 1, 2 LIMIT 500)
			UNION SELECT backend, hostname FROM nodestate.cordon_changes WHERE changed_at >= $3 AND (backend, hostname) > ($1, $2)
			ORDER BY 1, 2 LIMIT 500
		) k ORDER BY 1, 2`
)

// Timelines returns a page of nodes for the usage service.
func Timelines(ctx context.Context, q database.Querier, req *musterv1.ListTimelinesRequest) (*musterv1.ListTimelinesResponse, error) {
	// A row is dated by the start of its transaction, so one that is still open will add older rows.
	var asOf time.Time
	if err := q.QueryRow(ctx, `
		SELECT least(now(), min(xact_start)) FROM pg_stat_activity
		WHERE datname = current_database() AND usename = session_user AND backend_type = 'client backend'`).Scan(&asOf); err != nil {
		return nil, err
	}
	query, args := existingNodes, []any{req.GetAfterBackend(), req.GetAfterHostname()}
	if since := req.GetChangedSince(); since != nil {
		query, args = changedNodes, append(args, since.AsTime())
	}
	page := &musterv1.ListTimelinesResponse{AsOf: times.ToProto(asOf)}
	rows, _ := q.Query(ctx, query, args...)
	defer rows.Close()
	for rows.Next() {
		var t musterv1.Timeline
		if err := rows.Scan(&t.Backend, &t.Hostname, &t.Pools, &t.Exists, &t.Past); err != nil {
			return nil, err
		}
		page.Timelines = append(page.Timelines, &t)
	}
	return page, rows.Err()
}
