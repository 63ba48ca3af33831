package attempts

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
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
		backend:   r.Backend,
		subject:   subject,
		at:        at,
		identity:  fleet.ChangeID(fmt.Sprintf("%q", []string{timestamp, condition, reason, message})),
		condition: safetext.Shorten(condition, report.MaxNameBytes),
		reason:    safetext.Shorten(reason, report.MaxNameBytes),
		message:   safetext.Shorten(message, maxEventBytes),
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
			subject := keyOf(r).InBackend()
			status := "=False"
			if c.GetStatus() {
				status = "=True"
			}
			events = append(events, newEvent(r, subject, c.GetTimestamp(), c.GetType()+status, c.GetReason(), c.GetMessage()))
		}
	}
	return events
}

// saveEvents keeps the newest events of each attempt or pod, whose backend must be locked.
func saveEvents(ctx context.Context, tx *outbox.Tx, reports []report.Report) error {
	events := withoutRepeats(eventsOf(reports))
	if len(events) == 0 {
		return nil
	}
	rows := database.RowsOf(events, func(row *database.Row, e event) {
		row.Text("backend", e.backend)
		row.Text("subject", e.subject)
		row.Text("identity", e.identity)
		row.Time("happened_at", e.at)
		row.Text("condition", e.condition)
		row.Text("reason", e.reason)
		row.Text("message", e.message)
	})
	subjects := database.RowsOf(events, func(row *database.Row, e event) {
		row.Text("backend", e.backend)
		row.Text("subject", e.subject)
	})
	var statements pgx.Batch
	rows.Queue(&statements, `
		INSERT INTO taskfailure.events AS e {values}
		ON CONFLICT (backend, subject, identity) DO UPDATE SET happened_at = excluded.happened_at
		WHERE excluded.happened_at < e.happened_at`)
	subjects.With(database.Args{"kept": keptEvents}).Queue(&statements, `
		DELETE FROM taskfailure.events WHERE ctid = ANY(ARRAY(
			SELECT old.ctid FROM (SELECT DISTINCT backend, subject FROM {rows} r) k, LATERAL (
				SELECT ctid FROM taskfailure.events e WHERE (e.backend, e.subject) = (k.backend, k.subject)
				ORDER BY happened_at DESC, identity OFFSET @kept) old))`)
	return tx.SendBatch(ctx, &statements).Close()
}

// withoutRepeats keeps the earliest of each event, since one statement cannot write a row twice.
func withoutRepeats(events []event) []event {
	compareKeys := func(a, b event) int {
		return cmp.Or(cmp.Compare(a.backend, b.backend), cmp.Compare(a.subject, b.subject), cmp.Compare(a.identity, b.identity))
	}
	slices.SortFunc(events, func(a, b event) int { return cmp.Or(compareKeys(a, b), a.at.Compare(b.at)) })
	return slices.CompactFunc(events, func(a, b event) bool { return compareKeys(a, b) == 0 })
}
