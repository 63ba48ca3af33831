package webhooks

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/taskfailure/internal/webhooks/rule"
)

const (
	incidentsPerPass = 500
	namesPerMessage  = 100
)

// A thread is one webhook's messages about one incident. It is a row of the table told.
type thread struct {
	Webhook, IncidentID string
	rule.Sent
	// Incident is the incident as it was at the last message, as protobuf.
	Incident     []byte
	SinceMessage time.Duration
}

// QueueIncidentsChanged makes the threads of incidents due, whether those have changed or are gone.
func QueueIncidentsChanged(statements *pgx.Batch, ids []string) {
	statements.Queue(`UPDATE taskfailure.told SET due_at = now() WHERE incident_id = ANY($1)`, ids)
}

// MessagesDue is when QueueMessages has work.
func (n *Notifier) MessagesDue() owner.Due {
	return owner.Due{
		SQL: `
			SELECT min(created_at) + @gather::interval FROM taskfailure.incidents WHERE is_news
			UNION ALL SELECT min(due_at) FROM taskfailure.told`,
		Args: database.Args{"gather": n.Gather},
	}
}

// QueueMessages is a pass that turns the changes of incidents into deliveries.
func (n *Notifier) QueueMessages(ctx context.Context) (more bool, err error) {
	more, err = n.openThreads(ctx)
	if err != nil {
		return false, err
	}
	err = n.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		// Locking the rows first keeps an incident's next change from passing unseen between here and the commit.
		threads, err := database.Structs[thread](ctx, tx, `
			SELECT webhook, incident_id, nodes, teams, gpus, resolved, messages, incident, now() - told_at AS since_message
			FROM taskfailure.told WHERE due_at <= now() LIMIT $1 FOR UPDATE SKIP LOCKED`, incidentsPerPass)
		if err != nil {
			return err
		}
		more = more || len(threads) == incidentsPerPass
		for _, t := range threads {
			if err := n.continueThread(ctx, tx, t); err != nil {
				return err
			}
		}
		return nil
	})
	return more, err
}

// openThreads starts one for each webhook that wants an incident and has none. An incident is looked
// at again whenever it changes, as it may have grown to fit a filter.
func (n *Notifier) openThreads(ctx context.Context) (more bool, err error) {
	err = n.Outbox.DB.QueryRow(ctx, `
		WITH changed AS (
			UPDATE taskfailure.incidents SET is_news = false WHERE id IN (
				SELECT id FROM taskfailure.incidents WHERE is_news AND created_at <= now() - @gather::interval
				LIMIT @limit FOR UPDATE SKIP LOCKED)
			RETURNING *
		), opened AS (
			INSERT INTO taskfailure.told (webhook, incident_id, nodes, teams, messages, due_at)
			SELECT w.name, i.id, '{}', '{}', 0, now() FROM changed i, taskfailure.webhooks w
			WHERE w.unused_for IS NULL AND i.ended_at > now() - @fresh_for::interval
				AND EXISTS (SELECT FROM taskfailure.unsilenced_failures WHERE incident_id = i.id)
				AND (w.backends = '{}' OR i.backend = ANY(w.backends))
				AND (w.teams = '{}' OR i.teams && w.teams)
				AND (w.classes = '{}' OR i.classes && w.classes)
				AND cardinality(i.nodes) >= w.min_nodes AND i.tasks >= w.min_tasks
			ON CONFLICT DO NOTHING
		)
		SELECT count(*) = @limit FROM changed`,
		database.Args{"gather": n.Gather, "limit": incidentsPerPass, "fresh_for": n.FreshFor}).Scan(&more)
	return more, err
}

// continueThread queues a thread's next message, or notes when it is to be looked at again.
func (n *Notifier) continueThread(ctx context.Context, tx *outbox.Tx, t thread) error {
	incident, impact, err := readImpact(ctx, tx, t.IncidentID)
	if errors.Is(err, pgx.ErrNoRows) {
		return t.withdraw(ctx, tx)
	} else if err != nil {
		return err
	}
	message, sent := t.Next(impact)
	if message.Type == "" {
		t.queueUpdate(tx, `due_at = NULL`, database.Args{})
		return nil
	}
	if wait := t.Delay(n.Gather) - t.SinceMessage; t.Messages > 0 && wait > 0 {
		t.queueUpdate(tx, `due_at = now() + @wait::interval`, database.Args{"wait": wait})
		return nil
	}
	encoded, err := proto.Marshal(incident)
	if err != nil {
		return err
	}
	// The thread stays due, as an incident that has just been opened or has grown may also be over.
	t.queueUpdate(tx, `
		nodes = coalesce(@nodes::text[], '{}'), teams = coalesce(@teams::text[], '{}'), gpus = coalesce(@gpus::text[], '{}'),
		resolved = @resolved, messages = @messages, incident = @incident, told_at = now()`,
		database.Args{
			"nodes":    sent.Nodes,
			"teams":    sent.Teams,
			"gpus":     sent.GPUs,
			"resolved": sent.Resolved,
			"messages": sent.Messages,
			"incident": encoded,
		})
	return queueDelivery(tx, t.Webhook, t.IncidentID, &musterv1.WebhookPayload{
		Type:     message.Type,
		Data:     incident,
		NewNodes: firstOf(message.NewNodes, namesPerMessage),
		NewTeams: firstOf(message.NewTeams, namesPerMessage),
	})
}

// readImpact returns pgx.ErrNoRows for an incident that is gone. The impact leaves out what silences
// cover, since that calls for no message.
func readImpact(ctx context.Context, q database.Querier, id string) (*musterv1.Incident, rule.Impact, error) {
	var (
		incident = &musterv1.Incident{}
		impact   rule.Impact
	)
	columns := views.Incident(incident)
	columns["unsilenced_nodes"] = &impact.Nodes
	columns["unsilenced_teams"] = &impact.Teams
	columns["unsilenced_gpus"] = &impact.GPUs
	err := database.One(ctx, q, columns, `
		SELECT {columns} FROM taskfailure.v1_incidents i, LATERAL (
			SELECT array_agg(DISTINCT node) FILTER (WHERE node <> '') AS unsilenced_nodes,
				array_agg(DISTINCT team COLLATE "C") FILTER (WHERE team <> '') AS unsilenced_teams,
				array_agg(DISTINCT gpu_uuid) FILTER (WHERE gpu_uuid <> '') AS unsilenced_gpus
			FROM taskfailure.unsilenced_failures WHERE incident_id = i.id) unsilenced
		WHERE id = $1`, id)
	incident.Summary = failure.Summary(incident)
	impact.Resolved = incident.GetResolvedAt() != nil
	return incident, impact, err
}

// withdraw ends the thread of an incident that is gone. A webhook that was never told of it is not told of that.
func (t thread) withdraw(ctx context.Context, tx *outbox.Tx) error {
	tx.Last.Queue(`DELETE FROM taskfailure.told WHERE (incident_id, webhook) = ($1, $2)`, t.IncidentID, t.Webhook)
	if len(t.Incident) == 0 {
		return nil
	}
	payload := &musterv1.WebhookPayload{Type: rule.Withdrawn, Data: &musterv1.Incident{}}
	if err := proto.Unmarshal(t.Incident, payload.GetData()); err != nil {
		return err
	}
	payload.Data.Id = t.IncidentID
	const mergedInto = `SELECT coalesce(max(incident_id), '') FROM taskfailure.incident_aliases WHERE alias = $1`
	if err := tx.QueryRow(ctx, mergedInto, t.IncidentID).Scan(&payload.MergedInto); err != nil {
		return err
	}
	return queueDelivery(tx, t.Webhook, t.IncidentID, payload)
}

func (t thread) queueUpdate(tx *outbox.Tx, assignments string, args database.Args) {
	args["incident_id"] = t.IncidentID
	args["webhook"] = t.Webhook
	tx.Last.Queue(`UPDATE taskfailure.told SET `+assignments+` WHERE (incident_id, webhook) = (@incident_id, @webhook)`, args)
}

// queueDelivery takes an empty incidentID for a message about unused GPUs.
func queueDelivery(tx *outbox.Tx, webhook, incidentID string, payload *musterv1.WebhookPayload) error {
	payload.Timestamp = times.ToProto(time.Now())
	encoded, err := proto.Marshal(payload)
	if err != nil {
		return err
	}
	database.OneRow(func(row *database.Row) {
		row.Text("webhook", webhook)
		row.Text("incident_id", incidentID)
		row.Text("type", payload.GetType())
		row.Bytes("payload", encoded)
	}).Queue(&tx.Last, `INSERT INTO taskfailure.deliveries {values}`)
	return nil
}

func firstOf[T any](items []T, limit int) []T { return items[:min(len(items), limit)] }
