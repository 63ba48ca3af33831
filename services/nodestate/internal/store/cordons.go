package store

import (
	"context"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
)

// A CordonOutcome is what became of a decision.
type CordonOutcome struct {
	// Known is false if there is no such node, not even a removed one.
	Known, Changed bool
	// Enforced says that the backend's agent carries cordons out.
	Enforced bool
	Cordon   *musterv1.Cordon
}

// Decide cordons, drains or uncordons a node, as of now.
func Decide(ctx context.Context, tx *outbox.Tx, key fleet.NodeKey, d rule.Decision) (outcome CordonOutcome, err error) {
	if err := tx.Lock(ctx, []string{key.String()}); err != nil {
		return outcome, err
	}
	set := wholeNodes([]fleet.NodeKey{key})
	n := set[key]
	if err := set.load(ctx, tx); err != nil || !n.stored {
		return outcome, err
	}
	// The database's clock, read under the lock, orders decisions whichever replica takes them.
	var now time.Time
	if err := tx.QueryRow(ctx, `SELECT clock_timestamp(), EXISTS (SELECT FROM nodestate.backends WHERE name = $1 AND enforces_cordons)`,
		key.Backend).Scan(database.TimeInto(&now), &outcome.Enforced); err != nil {
		return outcome, err
	}
	d.Time = now
	n.note(n.Decide(d))
	outcome.Known, outcome.Changed, outcome.Cordon = true, len(n.changes) > 0, cordonProto(n.Cordon)
	if !outcome.Changed {
		return outcome, nil
	}
	encoded, err := json.Marshal(n.Cordon)
	if err != nil {
		return outcome, err
	}
	tx.Last.Queue(`UPDATE nodestate.nodes SET cordon = nullif($3::text, 'null')::jsonb WHERE (backend, hostname) = ($1, $2)`,
		key.Backend, key.Hostname, string(encoded))
	tx.Last.Queue(`INSERT INTO nodestate.cordon_changes VALUES ($1, $2, $3, $4)`, key.Backend, key.Hostname, now, !d.Lift)
	return outcome, set.save(ctx, tx)
}

func cordonProto(c *rule.Cordon) *musterv1.Cordon {
	if c == nil {
		return nil
	}
	return &musterv1.Cordon{Time: timestamppb.New(c.Time), By: c.By, Reason: c.Reason, Drain: c.Drain}
}

// CordonsToEnforce lists, by backend, the cordons that agents are to carry out. Those of removed
// nodes are among them, so that a node is cordoned again as soon as its agent sees it return.
// A backend has an entry, even an empty one, exactly if its agent enforces cordons.
func CordonsToEnforce(ctx context.Context, q database.Querier) (map[string]*operatorpb.CordonsMessage, error) {
	var (
		all                     = map[string]*operatorpb.CordonsMessage{}
		backend, hostname, note string
		drain                   bool
	)
	return all, database.Each(ctx, q, `
		SELECT b.name, coalesce(c.hostname, ''), coalesce(c.drain, false), left(concat(c.actor, ': ', c.reason), 200)
		FROM nodestate.backends b LEFT JOIN nodestate.v1_cordons c ON c.backend = b.name
		WHERE b.enforces_cordons ORDER BY 1, 2`,
		nil, []any{&backend, &hostname, &drain, &note}, func() error {
			if all[backend] == nil {
				all[backend] = &operatorpb.CordonsMessage{}
			}
			if hostname != "" {
				all[backend].Nodes = append(all[backend].Nodes, &operatorpb.NodeCordon{Hostname: hostname, Drain: drain, Note: note})
			}
			return nil
		})
}
