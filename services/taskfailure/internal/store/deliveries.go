package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/taskfailure/internal/rule"
	"example.com/muster/services/taskfailure/internal/webhook"
)

const (
	deliveriesPerWebhook = 4
	// isDue is for the delivery d. It waits for the earlier messages about its incident.
	isDue = `d.state = 'pending' AND d.due_at <= now() AND NOT EXISTS (
		SELECT FROM taskfailure.deliveries earlier
		WHERE (earlier.incident_id, earlier.webhook, earlier.state) = (d.incident_id, d.webhook, 'pending') AND earlier.number < d.number)`
)

// A Delivery is a message that is due.
type Delivery struct {
	ID, Webhook, IncidentID, Type string
	// Queued is its payload as it was queued, as protobuf.
	Queued []byte
	// Attempt counts from 1.
	Attempt int
	Age     time.Duration
	webhook.Endpoint
}

// WebhooksWithMessages lists those that have one due.
func WebhooksWithMessages(ctx context.Context, q database.Querier) ([]string, error) {
	return database.Values[string](ctx, q, `
		SELECT name FROM taskfailure.webhooks w WHERE EXISTS (SELECT FROM taskfailure.deliveries d WHERE d.webhook = w.name AND `+isDue+`)`)
}

// ClaimDeliveries takes a few of a webhook's. Any replica may take them again once the lease is over.
func ClaimDeliveries(ctx context.Context, q database.Querier, name string, lease time.Duration) ([]Delivery, error) {
	return database.Collect[Delivery](ctx, q, `
		WITH due AS MATERIALIZED (
			SELECT id FROM taskfailure.deliveries d WHERE webhook = $1 AND `+isDue+` ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED
		)
		UPDATE taskfailure.deliveries d SET attempts = attempts + 1, due_at = now() + $2::interval
		FROM due, taskfailure.webhooks w WHERE d.id = due.id AND w.name = $1
		RETURNING d.id::text, d.webhook, d.incident_id, d.type, d.payload, d.attempts, now() - d.created_at, w.url, w.secret, w.format, w.routing_key`,
		name, lease, deliveriesPerWebhook)
}

// Payload is the message, with its incident as it is now unless that has been withdrawn.
func (d Delivery) Payload(ctx context.Context, q database.Querier) (*musterv1.WebhookPayload, error) {
	payload := &musterv1.WebhookPayload{}
	if err := proto.Unmarshal(d.Queued, payload); err != nil {
		return nil, err
	}
	subject, err := views.ScanIncident(q.QueryRow(ctx, `SELECT `+views.IncidentColumns+` FROM taskfailure.v1_incidents WHERE id = $1`, d.IncidentID).Scan)
	if err == nil {
		payload.Data = subject
	} else if !errors.Is(err, pgx.ErrNoRows) {
		return nil, err
	}
	if payload.Type = d.Type; d.Type == rule.Opened {
		payload.Timestamp = payload.GetData().GetStartedAt()
	}
	return payload, nil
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
