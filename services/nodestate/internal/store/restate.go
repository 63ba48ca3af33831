package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// RestateRemovalsChore names the chore whose step is RestateRemovals.
const RestateRemovalsChore = "restate removals"

// applyGaps has what was lost sent again: by node-state itself if it was node-changes, and otherwise
// by the agents, whom gateways ask once they see ResyncAt move.
func applyGaps(ctx context.Context, tx *outbox.Tx, reports []report.Report) error {
	gaps := slices.DeleteFunc(slices.Clone(reports), func(r report.Report) bool { return r.Gap == nil })
	slices.SortStableFunc(gaps, func(a, b report.Report) int { return strings.Compare(a.Gap.GetTopic(), b.Gap.GetTopic()) })
	for _, r := range gaps {
		news, err := tx.Exec(ctx, `
			INSERT INTO nodestate.losses AS l (topic, noticed_at) VALUES ($1, $2)
			ON CONFLICT (topic) DO UPDATE SET noticed_at = $2 WHERE l.noticed_at < $2`, r.Gap.GetTopic(), r.Received)
		if err != nil {
			return err
		}
		if news.RowsAffected() == 0 || registry.Topic(r.Gap.GetTopic()) != registry.NodeChangesTopic {
			continue
		}
		for _, chore := range []string{owner.Republish, RestateRemovalsChore} {
			if err := owner.StartChore(ctx, tx, tx.Schema, chore); err != nil {
				return err
			}
		}
	}
	return nil
}

// ResyncAt is when agents' reports were last found to be lost, or zero.
func ResyncAt(ctx context.Context, q database.Querier) (at time.Time, err error) {
	err = q.QueryRow(ctx, `SELECT max(noticed_at) FROM nodestate.losses WHERE topic <> $1`, string(registry.NodeChangesTopic)).Scan(database.TimeInto(&at))
	return at, err
}

// Republish is a step of the chore that restates every node that exists.
func Republish(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
	return restate(ctx, tx, cursor, "present", func(n *node) {
		if n.Exists() {
			n.note(n.Snapshot())
		}
	})
}

// RestateRemovals is a step of the chore that announces every remembered removal again.
func RestateRemovals(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
	return restate(ctx, tx, cursor, "has_removals", func(n *node) { n.changes = n.RestateRemovals() })
}

func restate(ctx context.Context, tx *outbox.Tx, cursor []string, which string, announce func(*node)) ([]string, error) {
	cursor = append(cursor, "", "")
	keys, err := database.Collect[fleet.NodeKey](ctx, tx, `
		SELECT backend, hostname FROM nodestate.nodes
		WHERE `+which+` AND (backend, hostname) > ($1, $2) ORDER BY backend, hostname LIMIT 500`, cursor[0], cursor[1])
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	if err := tx.Lock(ctx, xslices.Map(keys, fleet.NodeKey.String)); err != nil {
		return nil, err
	}
	set := wholeNodes(keys)
	for _, n := range set {
		n.wantAllRemovals = true
	}
	if err := set.load(ctx, tx); err != nil {
		return nil, err
	}
	for _, n := range set {
		announce(n)
	}
	last := keys[len(keys)-1]
	return []string{last.Backend, last.Hostname}, set.save(ctx, tx)
}
