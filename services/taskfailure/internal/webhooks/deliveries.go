package webhooks

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/taskfailure/internal/webhooks/rule"
)

const (
	deliveriesPerWebhook = 4
	// isNext and isDue are conditions on the delivery d. A delivery waits for the earlier messages about its incident.
	isNext = `d.state = 'pending' AND NOT EXISTS (
		SELECT FROM taskfailure.deliveries earlier
		WHERE (earlier.incident_id, earlier.webhook, earlier.state) = (d.incident_id, d.webhook, 'pending')
			AND earlier.number < d.number)`
	isDue = `d.due_at <= now() AND ` + isNext
)

// DeliveriesDue is when Deliver has work.
var DeliveriesDue = owner.Due{SQL: `
	SELECT (SELECT due_at FROM taskfailure.deliveries d WHERE d.webhook = w.name AND ` + isNext + ` ORDER BY due_at LIMIT 1)
	FROM taskfailure.webhooks w`}

// A Delivery is a message that is due.
type Delivery struct {
	ID, Webhook, IncidentID, Type string
	// Queued is its payload as it was queued, as protobuf.
	Queued []byte
	// Attempt counts from 1.
	Attempt int
	Age     time.Duration
	Endpoint
}

func webhooksWithDeliveries(ctx context.Context, q database.Querier) ([]string, error) {
	return database.Values[string](ctx, q, `
		SELECT name FROM taskfailure.webhooks w
		WHERE EXISTS (SELECT FROM taskfailure.deliveries d WHERE d.webhook = w.name AND `+isDue+`)`)
}

// ClaimDeliveries takes a few of a webhook's. Any replica may take them again once the lease is over.
func ClaimDeliveries(ctx context.Context, q database.Querier, webhook string, lease time.Duration) ([]Delivery, error) {
	return database.Structs[Delivery](ctx, q, `
		WITH due AS MATERIALIZED (
			SELECT id FROM taskfailure.deliveries d WHERE webhook = @webhook AND `+isDue+`
			ORDER BY due_at LIMIT @limit FOR UPDATE SKIP LOCKED
		)
		UPDATE taskfailure.deliveries d SET attempts = attempts + 1, due_at = now() + @lease::interval
		FROM due, taskfailure.webhooks w WHERE d.id = due.id AND w.name = @webhook
		RETURNING d.id::text, d.webhook, d.incident_id, d.type, d.payload AS queued, d.attempts AS attempt,
			now() - d.created_at AS age, w.url, w.secret, w.format, w.routing_key`,
		database.Args{"webhook": webhook, "lease": lease, "limit": deliveriesPerWebhook})
}

// Payload is the message, with its incident as it is now unless that has been withdrawn.
func (d Delivery) Payload(ctx context.Context, q database.Querier) (*musterv1.WebhookPayload, error) {
	payload := &musterv1.WebhookPayload{}
	if err := proto.Unmarshal(d.Queued, payload); err != nil {
		return nil, err
	}
	incident := &musterv1.Incident{}
	err := database.One(ctx, q, views.Incident(incident), `
		SELECT {columns} FROM taskfailure.v1_incidents WHERE id = $1`, d.IncidentID)
	if err == nil {
		incident.Summary = failure.Summary(incident)
		payload.Data = incident
	} else if !errors.Is(err, pgx.ErrNoRows) {
		return nil, err
	}
	payload.Type = d.Type
	if d.Type == rule.Opened {
		payload.Timestamp = payload.GetData().GetStartedAt()
	}
	return payload, nil
}

// RecordAttempt stores how an attempt went. A problem with no time to retry in is final.
func (d Delivery) RecordAttempt(ctx context.Context, q database.Querier, problem string, retryIn time.Duration) error {
	_, err := q.Exec(ctx, `
		WITH webhook AS (
			UPDATE taskfailure.webhooks SET last_attempt_at = now(), last_error = @problem WHERE name = @webhook RETURNING name
		)
		UPDATE taskfailure.deliveries SET due_at = now() + @retry_in::interval,
			state = CASE WHEN @problem = '' THEN 'delivered' WHEN @retry_in::interval = '0' THEN 'failed' ELSE 'pending' END
		WHERE id = @id::text::uuid AND state = 'pending' AND webhook = (SELECT name FROM webhook)`,
		database.Args{"id": d.ID, "webhook": d.Webhook, "problem": problem, "retry_in": retryIn})
	return err
}
