package store

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/rule"
)

// askTimeout is shorter than PostgreSQL lets a transaction stand idle.
const askTimeout = 10 * time.Second

// A node that flaps for a year has a long timeline.
var anySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)

// A revision replaces what has been entered of a node, from a time on.
type revision struct {
	fleet.NodeKey
	before, after rule.History
	from          time.Time
}

// loadHistories starts a revision of each node, as yet without samples.
func loadHistories(ctx context.Context, q database.Querier, keys []fleet.NodeKey) ([]*revision, error) {
	revisions := xslices.Map(keys, func(key fleet.NodeKey) *revision { return &revision{NodeKey: key} })
	var (
		place   int
		history rule.History
	)
	err := database.Each(ctx, q, `
		SELECT place, history FROM unnest($1::text[], $2::text[]) WITH ORDINALITY k (backend, hostname, place),
		LATERAL (SELECT history FROM usage.timelines WHERE (backend, hostname) = (k.backend, k.hostname) LIMIT 1) t`,
		[]any{
			xslices.Map(keys, func(k fleet.NodeKey) string { return k.Backend }),
			xslices.Map(keys, func(k fleet.NodeKey) string { return k.Hostname }),
		},
		[]any{&place, &history},
		func() error {
			revisions[place-1].before, revisions[place-1].after, history = history, history, rule.History{}
			return nil
		})
	return revisions, err
}

func (h History) listTimelines(ctx context.Context, req *musterv1.ListTimelinesRequest) (*musterv1.ListTimelinesResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	page, err := h.NodeState.ListTimelines(ctx, req, anySize)
	if err != nil {
		return nil, fmt.Errorf("ask node-state: %w", err)
	}
	return page, nil
}

// Follow enters a page of the nodes whose timelines have changed, and says whether there may be more.
func (h History) Follow(ctx context.Context) (more bool, err error) {
	err = h.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		var (
			req   musterv1.ListTimelinesRequest
			since time.Time
		)
		if err := lockHistory(ctx, tx); err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, `
			WITH first AS (INSERT INTO usage.following SELECT WHERE NOT EXISTS (TABLE usage.following) RETURNING *)
			SELECT changed_since, after_backend, after_hostname FROM (TABLE usage.following UNION ALL TABLE first) place`).
			Scan(&since, &req.AfterBackend, &req.AfterHostname); err != nil {
			return err
		}
		req.ChangedSince = timestamppb.New(since)
		page, err := h.listTimelines(ctx, &req)
		if err != nil {
			return err
		}
		if more = len(page.GetTimelines()) > 0; !more {
			// With nothing found at all, the next round may as well start from the same time.
			_, err := tx.Exec(ctx, `
				UPDATE usage.following SET changed_since = as_of, as_of = NULL, after_backend = '', after_hostname = '' WHERE as_of IS NOT NULL`)
			return err
		}
		last := page.GetTimelines()[len(page.GetTimelines())-1]
		if _, err := tx.Exec(ctx, `UPDATE usage.following SET as_of = coalesce(as_of, $1), after_backend = $2, after_hostname = $3`,
			page.GetAsOf().AsTime(), last.GetBackend(), last.GetHostname()); err != nil {
			return err
		}
		return enterTimelines(ctx, tx, page)
	})
	return more, err
}

// FollowPools is a step of the chore that notices which pools each node is in.
func (h History) FollowPools(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
	if err := lockHistory(ctx, tx); err != nil {
		return nil, err
	}
	cursor = append(cursor, "", "")
	page, err := h.listTimelines(ctx, &musterv1.ListTimelinesRequest{AfterBackend: cursor[0], AfterHostname: cursor[1]})
	if err != nil || len(page.GetTimelines()) == 0 {
		return nil, err
	}
	last := page.GetTimelines()[len(page.GetTimelines())-1]
	return []string{last.GetBackend(), last.GetHostname()}, enterTimelines(ctx, tx, page)
}

func enterTimelines(ctx context.Context, q database.Querier, page *musterv1.ListTimelinesResponse) error {
	revisions, err := loadHistories(ctx, q, xslices.Map(page.GetTimelines(), func(t *musterv1.Timeline) fleet.NodeKey {
		return fleet.NodeKey{Backend: t.GetBackend(), Hostname: t.GetHostname()}
	}))
	if err != nil {
		return err
	}
	var changed []*revision
	for i, t := range page.GetTimelines() {
		r := revisions[i]
		if len(t.GetPast()) > 0 {
			r.after.Past = timeline.Past{}
			if err := json.Unmarshal(t.GetPast(), &r.after.Past); err != nil {
				return fmt.Errorf("the timeline of %s: %w", r.NodeKey, err)
			}
		}
		if t.GetExists() {
			r.after.Join(t.GetPools(), time.Now().Truncate(time.Microsecond))
		}
		if from, differ := rule.FirstDifference(r.before, r.after); differ {
			r.from, changed = from, append(changed, r)
		}
	}
	if len(changed) == 0 {
		return nil
	}
	if err := loadSamples(ctx, q, changed); err != nil {
		return err
	}
	ledger, encoded := rule.Ledger{}, make([][]byte, len(changed))
	for i, r := range changed {
		ledger.ReviseNode(r.Backend, r.before, r.after, r.from)
		if encoded[i], err = json.Marshal(r.after); err != nil {
			return err
		}
	}
	if _, err := q.Exec(ctx, `
		INSERT INTO usage.timelines SELECT * FROM unnest($1::text[], $2::text[], $3::jsonb[])
		ON CONFLICT (backend, hostname) DO UPDATE SET history = excluded.history, recorded_at = now()`,
		xslices.Map(changed, func(r *revision) string { return r.Backend }),
		xslices.Map(changed, func(r *revision) string { return r.Hostname }), encoded); err != nil {
		return err
	}
	return saveLedger(ctx, q, ledger)
}
