package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
)

// Limits on pod events and conditions.
const (
	keptEvents    = 100
	maxEventBytes = 2 << 10
)

type event struct {
	backend, subject, identity string
	at                         time.Time
	condition, reason, message string
}

// newEvent identifies an event by all that it says, so two in one second are both kept and a
// repeat is not.
func newEvent(r report.Report, subject, timestamp, condition, reason, message string) event {
	at, ok := report.ParseTime(timestamp)
	if !ok {
		at = r.Time
	}
	return event{
		backend: r.Backend, subject: subject, at: at,
		identity:  fleet.ChangeID(fmt.Sprintf("%q", []string{timestamp, condition, reason, message})),
		condition: safetext.Shorten(condition, report.MaxNameBytes), reason: safetext.Shorten(reason, report.MaxNameBytes),
		message: safetext.Shorten(message, maxEventBytes),
	}
}

func eventsOf(reports []report.Report) (events []event) {
	for _, r := range reports {
		if e := r.Message.GetPodEvent(); e != nil {
			subject := e.GetPodName()
			if e.GetAttempt() != nil {
				subject = attemptName(e.GetAttempt())
			}
			events = append(events, newEvent(r, subject, e.GetTimestamp(), "", e.GetReason(), e.GetMessage()))
		}
		conditions := r.Message.GetUpdatePod().GetConditions()
		for _, c := range conditions[:min(len(conditions), keptEvents)] {
			status := "=False"
			if c.GetStatus() {
				status = "=True"
			}
			events = append(events, newEvent(r, keyOf(r).InBackend(), c.GetTimestamp(), c.GetType()+status, c.GetReason(), c.GetMessage()))
		}
	}
	return events
}

// saveEvents keeps the newest events of each attempt or pod, whose backend must be locked.
func saveEvents(ctx context.Context, tx *outbox.Tx, reports []report.Report) error {
	events := eventsOf(reports)
	if len(events) == 0 {
		return nil
	}
	backends := xslices.Map(events, func(e event) string { return e.backend })
	subjects := xslices.Map(events, func(e event) string { return e.subject })
	var statements pgx.Batch
	statements.Queue(`
		INSERT INTO taskfailure.events AS e (backend, subject, identity, happened_at, condition, reason, message)
		SELECT DISTINCT ON (1, 2, 3) * FROM unnest($1::text[], $2::text[], $3::text[], $4::timestamptz[], $5::text[], $6::text[], $7::text[])
		ORDER BY 1, 2, 3, 4
		ON CONFLICT (backend, subject, identity) DO UPDATE SET happened_at = excluded.happened_at WHERE excluded.happened_at < e.happened_at`,
		backends, subjects,
		xslices.Map(events, func(e event) string { return e.identity }),
		xslices.Map(events, func(e event) time.Time { return e.at }),
		xslices.Map(events, func(e event) string { return e.condition }),
		xslices.Map(events, func(e event) string { return e.reason }),
		xslices.Map(events, func(e event) string { return e.message }))
	statements.Queue(`
		DELETE FROM taskfailure.events WHERE ctid = ANY(ARRAY(
			SELECT old.ctid FROM (SELECT DISTINCT * FROM unnest($1::text[], $2::text[])) k (backend, subject), LATERAL (
				SELECT ctid FROM taskfailure.events e WHERE (e.backend, e.subject) = (k.backend, k.subject)
				ORDER BY happened_at DESC, identity OFFSET $3) old))`, backends, subjects, keptEvents)
	return tx.SendBatch(ctx, &statements).Close()
}
