package store

import (
	"context"
	"errors"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
)

// A message's directions.
const ToNode, FromNode = "to_node", "from_node"

// MostPending is for one node and direction.
const MostPending = 1000

// ErrMailboxFull refuses a message beyond MostPending.
var ErrMailboxFull = errors.New("too many messages are pending")

const (
	isPending    = `delivered_at IS NULL AND expires_at > now()`
	messageState = `CASE WHEN ` + isPending + ` THEN 'pending' WHEN delivered_at IS NULL THEN 'expired' ELSE 'delivered' END`
)

// Send stores a message, unless one with its id is there. It needs a transaction.
func Send(ctx context.Context, tx database.Querier, node, direction, by string, m *musterv1.NodeMessage) error {
	// Holding the clock, messages are committed in the order of their sequence.
	now, err := tick(ctx, tx)
	if err != nil {
		return err
	}
	var others int
	if err := tx.QueryRow(ctx, `
		WITH sent AS (
			INSERT INTO apps.messages (node, direction, id, message, sent_by, expires_at) VALUES ($1, $2, $3, $4, $5, now() + $6) ON CONFLICT DO NOTHING
		), woken AS (INSERT INTO apps.nodes VALUES ($1, 0, $7) ON CONFLICT (node) DO UPDATE SET news = $7)
		SELECT count(*) FROM apps.messages WHERE node = $1 AND direction = $2 AND id <> $3 AND `+isPending,
		node, direction, m.GetId(), message{m}, by, m.GetTtl().AsDuration(), now).Scan(&others); err != nil {
		return err
	}
	if others >= MostPending {
		return ErrMailboxFull
	}
	return nil
}

// Acknowledge says whether there is such a message.
func Acknowledge(ctx context.Context, q database.Querier, node, direction, id string) (bool, error) {
	updated, err := q.Exec(ctx, `UPDATE apps.messages SET delivered_at = coalesce(delivered_at, now()) WHERE (node, direction, id) = ($1, $2, $3)`, node, direction, id)
	return updated.RowsAffected() > 0, err
}

// Messages lists those after a sequence number, and gives each one's.
func Messages(ctx context.Context, q database.Querier, req *musterv1.ListNodeMessagesRequest, after int64, limit int) (found []*musterv1.NodeMessageState, sequences []int64, err error) {
	m := &musterv1.NodeMessageState{Message: &musterv1.NodeMessage{}}
	found, err = collect(ctx, q, m, []any{appender{&sequences}, message{m.GetMessage()}, &m.Node, &m.Direction, &m.State, &m.By, timestamp{&m.SentAt}, timestamp{&m.DeliveredAt}}, `
		SELECT sequence, message, node, direction, `+messageState+`, sent_by, sent_at, delivered_at FROM apps.messages
		WHERE ($1 = '' OR node = $1) AND $2 IN ('', direction) AND $3 IN ('', `+messageState+`) AND sequence > $4 ORDER BY sequence LIMIT $5`,
		req.GetNode(), req.GetDirection(), req.GetState(), after, limit)
	return found, sequences, err
}

type appender struct{ to *[]int64 }

// Scan implements sql.Scanner.
func (a appender) Scan(value any) error {
	*a.to = append(*a.to, value.(int64))
	return nil
}

// WithMail lists those of the nodes that have messages pending.
func WithMail(ctx context.Context, q database.Querier, nodes []string) ([]string, error) {
	return database.Values[string](ctx, q, `SELECT DISTINCT node FROM apps.messages WHERE node = ANY ($1) AND direction = $2 AND `+isPending, nodes, ToNode)
}
