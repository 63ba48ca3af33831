package webhooks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/webhooks/rule"
)

const (
	pollEvery   = time.Minute
	pollTimeout = 15 * time.Second
	// groupsPerRequest is the most that devices gives.
	groupsPerRequest = 1000
	maxRequests      = 16
)

// A poll is one look at the unused GPUs for one webhook.
type poll struct {
	Webhook         string
	Backends, Teams []string
	UnusedFor       time.Duration
	// NextAt is when the next is due. If the row says otherwise, another replica has taken over.
	NextAt time.Time
}

// wantsPolls is a condition on the webhook w. One whose last message is still being retried is skipped, so that none pile up for it.
const wantsPolls = `unused_for IS NOT NULL AND NOT EXISTS (SELECT FROM taskfailure.deliveries WHERE webhook = w.name AND state = 'pending')`

// UnusedDue is when QueueUnused has work.
var UnusedDue = owner.Due{SQL: `SELECT poll_at FROM taskfailure.webhooks w WHERE ` + wantsPolls}

// QueueUnused is a pass that asks devices for the unused GPUs of one webhook that is due, and queues a
// message if there is news. A failure to ask is shown on the webhook, since devices is optional.
func (n *Notifier) QueueUnused(ctx context.Context) (more bool, err error) {
	polls, err := database.Structs[poll](ctx, n.Outbox.DB, `
		UPDATE taskfailure.webhooks SET poll_at = now() + $1::interval WHERE name = (
			SELECT name FROM taskfailure.webhooks w
			WHERE poll_at <= now() AND `+wantsPolls+`
			ORDER BY poll_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
		RETURNING name AS webhook, backends, teams, unused_for, poll_at AS next_at`, pollEvery)
	if err != nil || len(polls) == 0 {
		return false, err
	}
	p := polls[0]
	groups, askErr := n.listUnused(ctx, p)
	if askErr != nil && ctx.Err() == nil {
		n.Log.Warn("a webhook's unused GPUs are unknown; will retry", "webhook", p.Webhook, "error", askErr)
	}
	return true, n.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		var now time.Time
		err := tx.QueryRow(ctx, `
			UPDATE taskfailure.webhooks SET poll_error = @problem, poll_at = least(poll_at, now() + @every::interval)
			WHERE name = @webhook AND poll_at = @next_at RETURNING now()`,
			database.Args{"webhook": p.Webhook, "next_at": p.NextAt, "problem": problemOf(askErr), "every": n.UnusedEvery}).Scan(&now)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return nil
		case err != nil || len(groups) == 0:
			return err
		}
		return n.queueNews(ctx, tx, p.Webhook, groups, now)
	})
}

// listUnused returns the workloads that pass the webhook's filter.
func (n *Notifier) listUnused(ctx context.Context, p poll) ([]*musterv1.UnusedGPUs, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	passes := func(filter []string, value string) bool { return len(filter) == 0 || slices.Contains(filter, value) }
	var groups []*musterv1.UnusedGPUs
	for _, req := range p.requests() {
		resp, err := n.GPUs.ListUnusedGPUs(ctx, req)
		if err != nil {
			return nil, fmt.Errorf("cannot ask the devices service for unused GPUs: %s", status.Convert(err).Message())
		}
		for _, group := range resp.GetGroups() {
			if passes(p.Backends, group.GetBackend()) && passes(p.Teams, group.GetTeam()) {
				groups = append(groups, group)
			}
		}
	}
	return groups, nil
}

// requests leaves as much of the filter to devices as a few requests can. An answer is cut short, so
// the workloads of other teams could otherwise crowd out the wanted ones.
func (p poll) requests() (requests []*musterv1.ListUnusedGPUsRequest) {
	valuesOf := func(filter []string, most int) []string {
		if len(filter) == 0 || len(filter) > most {
			return []string{""}
		}
		return slices.Compact(slices.Sorted(slices.Values(filter)))
	}
	teams := valuesOf(p.Teams, maxRequests)
	for _, backend := range valuesOf(p.Backends, maxRequests/len(teams)) {
		for _, team := range teams {
			requests = append(requests, &musterv1.ListUnusedGPUsRequest{
				UnusedFor: p.UnusedFor.String(),
				Backend:   backend,
				Team:      team,
				Limit:     groupsPerRequest,
			})
		}
	}
	return requests
}

// queueNews tells a webhook, whose row must be locked, of the workloads that it has not heard of.
func (n *Notifier) queueNews(ctx context.Context, tx *outbox.Tx, webhook string, groups []*musterv1.UnusedGPUs, now time.Time) error {
	rowsOf := func(groups []*musterv1.UnusedGPUs) *database.Rows {
		return database.RowsOf(groups, func(row *database.Row, group *musterv1.UnusedGPUs) {
			row.Text("webhook", webhook)
			row.Text("backend", group.GetBackend())
			row.Text("workload", group.GetWorkload())
			row.Text("team", group.GetTeam())
			// An agent's clock may be ahead of the database's.
			row.Time("seen_at", times.Latest(now, times.FromProto(group.GetUnusedSince())))
		})
	}
	var (
		seenAt   = map[rule.Workload]time.Time{}
		workload rule.Workload
		at       time.Time
	)
	columns := database.Columns{"backend": &workload.Backend, "workload": &workload.Name, "team": &workload.Team, "t.seen_at": &at}
	err := database.ForEach(ctx, tx, columns, `
		SELECT {columns} FROM {rows} k JOIN taskfailure.told_unused t USING (webhook, backend, workload, team)`, rowsOf(groups),
		func() error {
			seenAt[workload] = at
			return nil
		})
	if err != nil {
		return err
	}
	told, news := rule.SplitUnused(groups, seenAt)
	rowsOf(slices.Concat(told, news)).Queue(&tx.Last, `
		INSERT INTO taskfailure.told_unused {values}
		ON CONFLICT (webhook, backend, workload, team) DO UPDATE SET seen_at = excluded.seen_at`)
	if len(news) == 0 {
		return nil
	}
	tx.Last.Queue(`UPDATE taskfailure.webhooks SET poll_at = now() + $2::interval WHERE name = $1`, webhook, n.UnusedEvery)
	return queueDelivery(tx, webhook, "", &musterv1.WebhookPayload{Type: rule.Unused, Unused: news})
}
