package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/incident"
	"example.com/muster/services/internal/outbox"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/taskfailure/internal/webhook"
)

// MaxWebhooks also bounds the requests in flight.
const MaxWebhooks = 100

const (
	incidentsPerAnnouncement = 500
	deliveriesPerWebhook     = 4
)

// Why a webhook is not added.
var (
	ErrNameTaken       = errors.New("the name is taken")
	ErrTooManyWebhooks = errors.New("there are too many webhooks")
)

// AddWebhook stores a webhook, and fills in when it was created.
func AddWebhook(ctx context.Context, box *outbox.Outbox, w *musterv1.Webhook, to webhook.Endpoint) error {
	return box.InTx(ctx, func(tx *outbox.Tx) error {
		if err := tx.Lock(ctx, []string{"/webhooks"}); err != nil {
			return err
		}
		var (
			created time.Time
			others  int
			filter  = w.GetFilter()
		)
		err := tx.QueryRow(ctx, `
			INSERT INTO taskfailure.webhooks (name, url, secret, origin, format, backends, teams, classes, min_nodes, min_tasks, created_by)
			VALUES ($1, $2, $3, $4, $5, coalesce($6::text[], '{}'), coalesce($7::text[], '{}'), coalesce($8::text[], '{}'), $9, $10, $11)
			ON CONFLICT DO NOTHING RETURNING created_at, (SELECT count(*) FROM taskfailure.webhooks)`,
			w.GetName(), to.URL, to.Secret, w.GetOrigin(), to.Format, filter.GetBackends(), filter.GetTeams(), filter.GetFailureClasses(),
			filter.GetMinNodes(), filter.GetMinTasks(), w.GetCreatedBy()).Scan(&created, &others)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return ErrNameTaken
		case others >= MaxWebhooks:
			return ErrTooManyWebhooks
		}
		w.CreatedAt = record.Timestamp(created)
		return err
	})
}

// DeleteWebhook also drops what was yet to be delivered to it. It says whether there was one.
func DeleteWebhook(ctx context.Context, q database.Querier, name string) (bool, error) {
	deleted, err := q.Exec(ctx, `DELETE FROM taskfailure.webhooks WHERE name = $1`, name)
	return deleted.RowsAffected() > 0, err
}

// EndpointOf returns pgx.ErrNoRows if no webhook has the name.
func EndpointOf(ctx context.Context, q database.Querier, name string) (to webhook.Endpoint, err error) {
	err = q.QueryRow(ctx, `SELECT url, secret, format FROM taskfailure.webhooks WHERE name = $1`, name).Scan(&to.URL, &to.Secret, &to.Format)
	return to, err
}

// Announce is a pass that queues a message for each webhook that wants an incident and has had none.
// An incident is looked at again whenever it changes, as it may have grown into a filter.
func (in Incidents) Announce(ctx context.Context) (more bool, err error) {
	err = in.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		ids, err := database.Values[string](ctx, tx, `
			UPDATE taskfailure.incidents SET is_news = false WHERE id IN (
				SELECT id FROM taskfailure.incidents WHERE is_news AND created_at <= now() - $1::interval LIMIT $2 FOR UPDATE SKIP LOCKED)
			RETURNING id`, in.Gather, incidentsPerAnnouncement)
		if more = len(ids) == incidentsPerAnnouncement; err != nil || len(ids) == 0 {
			return err
		}
		_, err = tx.Exec(ctx, `
			INSERT INTO taskfailure.deliveries (webhook, incident_id)
			SELECT w.name, i.id FROM taskfailure.v1_incidents i, taskfailure.webhooks w
			WHERE i.id = ANY($1) AND i.ended_at > now() - $2::interval AND NOT i.silenced
				AND (w.backends = '{}' OR i.backend = ANY(w.backends))
				AND (w.teams = '{}' OR i.teams && w.teams) AND (w.classes = '{}' OR i.classes && w.classes)
				AND cardinality(i.nodes) >= w.min_nodes AND i.tasks >= w.min_tasks
				AND NOT EXISTS (SELECT FROM taskfailure.deliveries d WHERE (d.incident_id, d.webhook) = (i.id, w.name))`, ids, in.Fresh)
		return err
	})
	return more, err
}

// A Delivery is a message that is due.
type Delivery struct {
	ID, Webhook, IncidentID string
	// Attempt counts from 1.
	Attempt int
	Age     time.Duration
	webhook.Endpoint
}

// ClaimDeliveries takes a few of each webhook's. Any replica may take them again once the lease is over.
func ClaimDeliveries(ctx context.Context, q database.Querier, lease time.Duration) ([]Delivery, error) {
	return database.Collect[Delivery](ctx, q, `
		WITH due AS MATERIALIZED (
			SELECT d.id, w.url, w.secret, w.format FROM taskfailure.webhooks w, LATERAL (
				SELECT id FROM taskfailure.deliveries WHERE webhook = w.name AND state = 'pending' AND due_at <= now()
				ORDER BY due_at LIMIT $2 FOR UPDATE SKIP LOCKED) d
		)
		UPDATE taskfailure.deliveries d SET attempts = attempts + 1, due_at = now() + $1::interval FROM due WHERE d.id = due.id
		RETURNING d.id::text, d.webhook, d.incident_id, d.attempts, now() - d.created_at, due.url, due.secret, due.format`,
		lease, deliveriesPerWebhook)
}

// Incident returns pgx.ErrNoRows if there is none with the id.
func Incident(ctx context.Context, q database.Querier, id string) (*musterv1.Incident, error) {
	return incident.Scan(q.QueryRow(ctx, `SELECT `+incident.Columns+` FROM taskfailure.v1_incidents WHERE id = $1`, id).Scan)
}

// Attempted records how an attempt went. A problem with no time to retry in is final.
func (d Delivery) Attempted(ctx context.Context, q database.Querier, problem string, retryIn time.Duration) error {
	_, err := q.Exec(ctx, `
		WITH webhook AS (UPDATE taskfailure.webhooks SET last_attempt_at = now(), last_error = $3 WHERE name = $2 RETURNING name)
		UPDATE taskfailure.deliveries SET due_at = now() + $4::interval,
			state = CASE WHEN $3 = '' THEN 'delivered' WHEN $4::interval = '0' THEN 'failed' ELSE 'pending' END
		WHERE id = $1::text::uuid AND state = 'pending' AND webhook = (SELECT name FROM webhook)`, d.ID, d.Webhook, problem, retryIn)
	return err
}
