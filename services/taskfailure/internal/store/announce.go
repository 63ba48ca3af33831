package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/taskfailure/internal/rule"
)

const (
	incidentsPerAnnouncement = 500
	namesPerMessage          = 100
)

// A thread is one webhook's messages about one incident.
type thread struct {
	Webhook, IncidentID string
	rule.Told
	// Incident is the incident as it last was, as protobuf.
	Incident []byte
	Silent   time.Duration
}

// Announce is a pass that queues the messages that are due.
func (in Incidents) Announce(ctx context.Context) (more bool, err error) {
	if more, err = in.openThreads(ctx); err != nil {
		return false, err
	}
	err = in.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		// Locking the rows first keeps an incident's next change from passing unseen between here and the commit.
		threads, err := database.Collect[thread](ctx, tx, `
			SELECT webhook, incident_id, nodes, teams, resolved, messages, incident, now() - told_at FROM taskfailure.told
			WHERE due_at <= now() LIMIT $1 FOR UPDATE SKIP LOCKED`, incidentsPerAnnouncement)
		more = more || len(threads) == incidentsPerAnnouncement
		for _, t := range threads {
			if err == nil {
				err = in.continueThread(ctx, tx, t)
			}
		}
		return err
	})
	return more, err
}

// openThreads starts one for each webhook that wants an incident and has none. An incident is looked
// at again whenever it changes, as it may have grown into a filter.
func (in Incidents) openThreads(ctx context.Context) (more bool, err error) {
	err = in.Outbox.DB.QueryRow(ctx, `
		WITH news AS (
			UPDATE taskfailure.incidents SET is_news = false WHERE id IN (
				SELECT id FROM taskfailure.incidents WHERE is_news AND created_at <= now() - $1::interval LIMIT $2 FOR UPDATE SKIP LOCKED)
			RETURNING *
		), opened AS (
			INSERT INTO taskfailure.told (webhook, incident_id, nodes, teams, messages, due_at)
			SELECT w.name, i.id, '{}', '{}', 0, now() FROM news i, taskfailure.webhooks w
			WHERE i.ended_at > now() - $3::interval AND EXISTS (SELECT FROM taskfailure.unsilenced_failures WHERE incident_id = i.id)
				AND (w.backends = '{}' OR i.backend = ANY(w.backends))
				AND (w.teams = '{}' OR i.teams && w.teams) AND (w.classes = '{}' OR i.classes && w.classes)
				AND cardinality(i.nodes) >= w.min_nodes AND i.tasks >= w.min_tasks
			ON CONFLICT DO NOTHING
		)
		SELECT count(*) = $2 FROM news`, in.Gather, incidentsPerAnnouncement, in.Fresh).Scan(&more)
	return more, err
}

func (in Incidents) continueThread(ctx context.Context, tx *outbox.Tx, t thread) error {
	var now rule.Extent
	subject, err := views.ScanIncident(func(targets ...any) error {
		// Growth that a silence covers is no news.
		return tx.QueryRow(ctx, `
			SELECT `+views.IncidentColumns+`, loud.* FROM taskfailure.v1_incidents i, LATERAL (
				SELECT array_agg(DISTINCT node) FILTER (WHERE node <> '') AS loud_nodes,
					array_agg(DISTINCT team COLLATE "C") FILTER (WHERE team <> '') AS loud_teams
				FROM taskfailure.unsilenced_failures WHERE incident_id = i.id) loud
			WHERE id = $1`, t.IncidentID).Scan(append(targets, &now.Nodes, &now.Teams)...)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return t.withdraw(ctx, tx)
	} else if err != nil {
		return err
	}
	now.Resolved = subject.GetResolvedAt() != nil
	news, after := t.Next(now)
	if wait := t.Quiet(in.Gather) - t.Silent; news.Type == "" || (t.Messages > 0 && wait > 0) {
		tx.Last.Queue(`UPDATE taskfailure.told SET due_at = CASE WHEN $3 THEN now() + $4::interval END WHERE (incident_id, webhook) = ($1, $2)`,
			t.IncidentID, t.Webhook, news.Type != "", wait)
		return nil
	}
	encoded, err := proto.Marshal(subject)
	if err != nil {
		return err
	}
	// It stays due, as an incident that has just been opened or has grown may also be over.
	tx.Last.Queue(`
		UPDATE taskfailure.told SET nodes = coalesce($3::text[], '{}'), teams = coalesce($4::text[], '{}'), resolved = $5, messages = $6,
			incident = $7, told_at = now() WHERE (incident_id, webhook) = ($1, $2)`,
		t.IncidentID, t.Webhook, after.Nodes, after.Teams, after.Resolved, after.Messages, encoded)
	first := func(names []string) []string { return names[:min(len(names), namesPerMessage)] }
	return t.queue(tx, &musterv1.WebhookPayload{Type: news.Type, Data: subject, NewNodes: first(news.NewNodes), NewTeams: first(news.NewTeams)})
}

// withdraw ends the thread of an incident that is no more.
func (t thread) withdraw(ctx context.Context, tx *outbox.Tx) error {
	tx.Last.Queue(`DELETE FROM taskfailure.told WHERE (incident_id, webhook) = ($1, $2)`, t.IncidentID, t.Webhook)
	if len(t.Incident) == 0 {
		return nil
	}
	payload := &musterv1.WebhookPayload{Type: rule.Withdrawn, Data: &musterv1.Incident{}}
	err := tx.QueryRow(ctx, `SELECT coalesce(max(incident_id), '') FROM taskfailure.incident_aliases WHERE alias = $1`, t.IncidentID).Scan(&payload.MergedInto)
	if err = errors.Join(err, proto.Unmarshal(t.Incident, payload.GetData())); err != nil {
		return err
	}
	payload.Data.Id = t.IncidentID
	return t.queue(tx, payload)
}

func (t thread) queue(tx *outbox.Tx, payload *musterv1.WebhookPayload) error {
	payload.Timestamp = times.ToProto(time.Now())
	encoded, err := proto.Marshal(payload)
	tx.Last.Queue(`INSERT INTO taskfailure.deliveries (webhook, incident_id, type, payload) VALUES ($1, $2, $3, $4)`,
		t.Webhook, t.IncidentID, payload.GetType(), encoded)
	return err
}
