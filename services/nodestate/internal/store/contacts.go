package store

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
)

// Limits on agents' logs.
const (
	keptLogs     = 1000
	maxLogBytes  = 8 << 10
	maxClockSkew = 100 * 365 * 24 * time.Hour
)

// queueContacts notes who has been heard from: gateways, backends, and agents that log. Rows are
// written in key order, after any stripes have been locked, so replicas cannot deadlock.
func queueContacts(statements *pgx.Batch, reports []report.Report) {
	var contacts, heartbeats, logs []report.Report
	heard := map[string]time.Time{}
	for _, r := range reports {
		switch {
		case r.Heartbeat != nil:
			heartbeats = append(heartbeats, r)
			continue
		case r.Gap != nil:
			continue
		case r.Contact != nil:
			contacts = append(contacts, r)
		case r.Message.GetLogging() != nil:
			logs = append(logs, r)
		}
		heard[r.Backend] = times.Latest(heard[r.Backend], r.Received)
	}
	backends := slices.Sorted(maps.Keys(heard))
	// A backend may report without having registered, as OSMO allows.
	statements.Queue(`
		INSERT INTO nodestate.backends (name, last_heard_at)
		SELECT * FROM unnest($1::text[], $2::timestamptz[]) k (name, heard_at)
		WHERE NOT EXISTS (SELECT FROM nodestate.backends b WHERE b.name = k.name) ON CONFLICT DO NOTHING`,
		backends, xslices.Map(backends, func(b string) time.Time { return heard[b] }))

	slices.SortStableFunc(contacts, func(a, b report.Report) int { return cmp.Compare(a.Backend, b.Backend) })
	for _, r := range contacts {
		queueContact(statements, r)
	}
	slices.SortStableFunc(heartbeats, func(a, b report.Report) int { return cmp.Compare(a.Heartbeat.GetRunId(), b.Heartbeat.GetRunId()) })
	for _, r := range heartbeats {
		queueHeartbeat(statements, r)
	}
	queueLogs(statements, logs)
}

func queueContact(statements *pgx.Batch, r report.Report) {
	var skew *time.Duration
	if d := r.Contact.GetClockSkew(); d != nil {
		skew = new(min(max(d.AsDuration(), -maxClockSkew), maxClockSkew))
	}
	statements.Queue(`
		UPDATE nodestate.backends SET
			clock_skew = CASE WHEN $2 >= last_heard_at THEN coalesce($3, clock_skew) ELSE coalesce(clock_skew, $3) END,
			restamped_at = greatest(restamped_at, CASE WHEN $4 THEN $2::timestamptz END),
			retired_at = CASE WHEN retired_at >= $2 THEN retired_at END,
			last_heard_at = greatest(last_heard_at, $2)
		WHERE name = $1`, r.Backend, r.Received, skew, r.Contact.GetRestamped())
}

// queueHeartbeat starts a gateway's run afresh if it has missed heartbeats, or they were read late.
func queueHeartbeat(statements *pgx.Batch, r report.Report) {
	statements.Queue(`
		INSERT INTO nodestate.gateways AS g (run_id, beat_at, beat_interval) VALUES ($1, $2, $3)
		ON CONFLICT (run_id) DO UPDATE SET beat_at = $2, beat_interval = $3, last_seen_at = now(),
			first_seen_at = CASE WHEN g.last_seen_at > now() - $4::int * g.beat_interval THEN g.first_seen_at ELSE now() END
		WHERE g.beat_at < $2`, r.Heartbeat.GetRunId(), r.Received, r.Heartbeat.GetInterval().AsDuration(), missedBeats)
}

func queueLogs(statements *pgx.Batch, logs []report.Report) {
	if len(logs) == 0 {
		return
	}
	backends := xslices.Map(logs, func(r report.Report) string { return r.Backend })
	statements.Queue(`
		INSERT INTO nodestate.agent_logs (backend, identity, logged_at, level, text, workflow_uuid)
		SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::text[], $5::text[], $6::text[]) ORDER BY 1, 2
		ON CONFLICT DO NOTHING`,
		backends,
		xslices.Map(logs, func(r report.Report) string {
			return fleet.ChangeID(r.Message.GetUuid(), r.Message.GetTimestamp(), r.Message.GetLogging().GetText())
		}),
		xslices.Map(logs, func(r report.Report) time.Time { return r.Time }),
		xslices.Map(logs, func(r report.Report) string { return r.Message.GetLogging().GetType().String() }),
		xslices.Map(logs, func(r report.Report) string { return safetext.Shorten(r.Message.GetLogging().GetText(), maxLogBytes) }),
		xslices.Map(logs, func(r report.Report) string {
			return safetext.Shorten(r.Message.GetLogging().GetWorkflowUuid(), report.MaxNameBytes)
		}))
	statements.Queue(`
		DELETE FROM nodestate.agent_logs WHERE (backend, identity) IN (
			SELECT backend, identity FROM (
				SELECT backend, identity, row_number() OVER (PARTITION BY backend ORDER BY logged_at DESC, identity) AS age
				FROM nodestate.agent_logs WHERE backend = ANY($1)
			) ranked WHERE age > $2)`, backends, keptLogs)
}
