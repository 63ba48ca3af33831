package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/storage/database"
)

// missedBeats is how many of a gateway's heartbeats may be missing before it counts as down.
const missedBeats = 3

// A Clock times silences and absences so that Muster's own trouble never counts. It runs only while
// a gateway is accepting reports and node-state is reading them, and starts afresh after any break.
type Clock struct {
	// OutageAfter is how long node-state may fall behind before that is a break.
	OutageAfter  time.Duration
	OfflineAfter time.Duration
	// MassPercent is the share of a backend's nodes above which unready ones do not count as dead.
	MassPercent int
}

// A window is the present unbroken time of listening. It ends at the last heartbeat rather than
// now, since the gateways may have gone since then. It is empty if there is none.
type window struct{ since, through, now time.Time }

func (c Clock) window(ctx context.Context, q database.Querier) (w window, err error) {
	err = q.QueryRow(ctx, `
		SELECT greatest(r.since, g.first_seen_at), least(g.last_seen_at, g.beat_at), now()
		FROM nodestate.reading r, nodestate.gateways g
		WHERE r.checked_at > now() - $1::interval AND g.last_seen_at > now() - $2::int * g.beat_interval
		ORDER BY g.first_seen_at LIMIT 1`, c.OutageAfter, missedBeats).Scan(&w.since, &w.through, &w.now)
	if errors.Is(err, pgx.ErrNoRows) {
		return window{}, nil
	}
	return w, err
}

// Tick records that node-state has just caught up with its topics, and moves backends online or
// offline. It returns those that moved.
func (c Clock) Tick(ctx context.Context, tx pgx.Tx) ([]BackendState, error) {
	if _, err := tx.Exec(ctx, `
		UPDATE nodestate.reading SET checked_at = greatest(checked_at, now()),
			since = CASE WHEN checked_at > now() - $1::interval THEN since ELSE now() END`, c.OutageAfter); err != nil {
		return nil, err
	}
	w, err := c.window(ctx, tx)
	if err != nil {
		return nil, err
	}
	return database.Collect[BackendState](ctx, tx, `
		WITH moved AS (
			UPDATE nodestate.backends SET online = NOT online, online_since = now() WHERE name IN (
				SELECT name FROM nodestate.backends
				WHERE CASE WHEN online THEN greatest(last_heard_at, $1) < $2::timestamptz - $3::interval
					ELSE retired_at IS NULL AND last_heard_at > now() - $3::interval END
				FOR UPDATE SKIP LOCKED)
			RETURNING name, online, last_heard_at
		), `+moveOfflinePeriods+`
		SELECT name, online FROM moved`, database.Time(w.since), database.Time(w.through), c.OfflineAfter)
}

// A BackendState says whether a backend is online.
type BackendState struct {
	Name   string
	Online bool
}

// An Absence is a removed node, and how long its return has been listened for.
type Absence struct {
	fleet.NodeKey
	RemovedAt time.Time
	Counted   time.Duration
}

// Absences times those of the nodes that are removed, and says how long ago the counting stops.
func (c Clock) Absences(ctx context.Context, q database.Querier, nodes []fleet.NodeKey) ([]Absence, time.Duration, error) {
	w, err := c.window(ctx, q)
	if err != nil {
		return nil, 0, err
	}
	absences, err := database.Collect[Absence](ctx, q, `
		SELECT n.backend, n.hostname, n.removed_at,
			greatest(interval '0', CASE WHEN b.online AND greatest(b.last_heard_at, $3) >= $4::timestamptz - $5::interval
				THEN $4::timestamptz - greatest($3, b.online_since, n.state_since) END)
		FROM unnest($1::text[], $2::text[]) k (backend, hostname)
		JOIN nodestate.nodes n USING (backend, hostname) JOIN nodestate.backends b ON b.name = n.backend
		WHERE NOT n.present`,
		xslices.Map(nodes, func(k fleet.NodeKey) string { return k.Backend }),
		xslices.Map(nodes, func(k fleet.NodeKey) string { return k.Hostname }),
		database.Time(w.since), database.Time(w.through), c.OfflineAfter)
	return absences, w.now.Sub(w.through), err
}

// DeadNodes lists the nodes that have been unready for the period, counted up to when their backend
// was last heard. A backend with too many such nodes more likely has a broken control plane, so it
// is noted, and its nodes' time starts afresh when that ends.
func (c Clock) DeadNodes(ctx context.Context, q database.Querier, period time.Duration) ([]fleet.NodeKey, error) {
	w, err := c.window(ctx, q)
	if err != nil || w.through.IsZero() {
		return nil, err
	}
	return database.Collect[fleet.NodeKey](ctx, q, `
		WITH due AS (
			SELECT n.backend, n.hostname, b.mass_unready_at, least($2, b.last_heard_at) - $3::interval AS deadline
			FROM nodestate.nodes n JOIN nodestate.backends b ON b.name = n.backend
			WHERE n.present AND n.unready AND b.online
				AND greatest($1, b.online_since, n.state_since) <= least($2, b.last_heard_at) - $3::interval
		), mass AS (
			SELECT backend FROM nodestate.nodes WHERE present AND backend IN (SELECT backend FROM due)
			GROUP BY backend HAVING 100 * count(*) FILTER (WHERE unready) > $4 * count(*)
		), noted AS (
			UPDATE nodestate.backends SET mass_unready_at = now()
			WHERE name IN (SELECT name FROM nodestate.backends WHERE name IN (TABLE mass) FOR UPDATE SKIP LOCKED)
		)
		SELECT backend, hostname FROM due
		WHERE backend NOT IN (TABLE mass) AND (mass_unready_at IS NULL OR mass_unready_at <= deadline)`,
		w.since, w.through, period, c.MassPercent)
}
