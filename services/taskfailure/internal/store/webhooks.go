package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/webhook"
)

// MaxWebhooks also bounds the requests in flight.
const MaxWebhooks = 100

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
			INSERT INTO taskfailure.webhooks (name, url, secret, origin, format, backends, teams, classes, min_nodes, min_tasks, created_by, routing_key)
			VALUES ($1, $2, $3, $4, $5, coalesce($6::text[], '{}'), coalesce($7::text[], '{}'), coalesce($8::text[], '{}'), $9, $10, $11, $12)
			ON CONFLICT DO NOTHING RETURNING created_at, (SELECT count(*) FROM taskfailure.webhooks)`,
			w.GetName(), to.URL, to.Secret, w.GetOrigin(), to.Format, filter.GetBackends(), filter.GetTeams(), filter.GetFailureClasses(),
			filter.GetMinNodes(), filter.GetMinTasks(), w.GetCreatedBy(), to.RoutingKey).Scan(&created, &others)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return ErrNameTaken
		case others >= MaxWebhooks:
			return ErrTooManyWebhooks
		}
		w.CreatedAt = times.ToProto(created)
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
	err = q.QueryRow(ctx, `SELECT url, secret, format, routing_key FROM taskfailure.webhooks WHERE name = $1`, name).
		Scan(&to.URL, &to.Secret, &to.Format, &to.RoutingKey)
	return to, err
}
