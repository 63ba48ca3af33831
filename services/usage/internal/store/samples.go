package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/rule"
)

const (
	// settleAfter is how long a sample is kept once a newer one has come. The history before the
	// samples that are kept can no longer be revised.
	settleAfter = 24 * time.Hour
	// perPass is about the most samples, and attempts, of one transaction.
	perPass = 5000
)

type keyedSample struct {
	fleet.NodeKey
	rule.Sample
}

const sampleRows = `unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[], $5::bigint[], $6::bool[])`

func sampleColumns(samples []keyedSample) []any {
	return []any{
		xslices.Map(samples, func(s keyedSample) string { return s.Backend }),
		xslices.Map(samples, func(s keyedSample) string { return s.Hostname }),
		xslices.Map(samples, func(s keyedSample) time.Time { return s.Time }),
		xslices.Map(samples, func(s keyedSample) time.Time { return s.Received }),
		xslices.Map(samples, func(s keyedSample) int64 { return int64(s.GPUs) }),
		xslices.Map(samples, func(s keyedSample) bool { return s.Readable }),
	}
}

func setAsideSamples(statements *pgx.Batch, reports []report.Report) {
	if len(reports) == 0 {
		return
	}
	samples := xslices.Map(reports, func(r report.Report) keyedSample {
		body := r.Message.GetUpdateNodeUsage()
		gpus, readable := resources.GPUsIn(body.GetUsageFields())
		return keyedSample{fleet.NodeKey{Backend: r.Backend, Hostname: body.GetHostname()}, rule.Sample{Stamp: r.Stamp, GPUs: gpus, Readable: readable}}
	})
	statements.Queue(`INSERT INTO usage.new_samples VALUES ($1, $2, $3, $4, $5, $6, $7)`, append(sampleColumns(samples), len(samples))...)
}

// enterSamples enters some of the samples that were set aside.
func enterSamples(ctx context.Context, q database.Querier, ledger rule.Ledger) error {
	news := map[fleet.NodeKey][]rule.Sample{}
	var s keyedSample
	err := database.Each(ctx, q, `
		WITH taken AS (
			DELETE FROM usage.new_samples WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM (SELECT ctid, sum(count) OVER (ROWS UNBOUNDED PRECEDING) - count AS before FROM usage.new_samples LIMIT $1) batches
				WHERE before < $1
			)) RETURNING *
		)
		SELECT s.* FROM taken, unnest(backends, hostnames, reported_at, received_at, milli_gpus, readable) s`,
		[]any{perPass}, []any{&s.Backend, &s.Hostname, &s.Time, &s.Received, &s.GPUs, &s.Readable},
		func() error {
			news[s.NodeKey] = append(news[s.NodeKey], s.Sample)
			return nil
		})
	if err != nil || len(news) == 0 {
		return err
	}
	revisions, err := loadHistories(ctx, q, slices.SortedFunc(maps.Keys(news), fleet.NodeKey.Compare))
	if err != nil {
		return err
	}
	for _, r := range revisions {
		r.from = slices.MinFunc(news[r.NodeKey], func(a, b rule.Sample) int { return a.Compare(b.Stamp) }).Time
	}
	if err := loadSamples(ctx, q, revisions); err != nil {
		return err
	}
	var kept []keyedSample
	for _, r := range revisions {
		fresh := rule.History{}
		fresh.AddSamples(slices.DeleteFunc(news[r.NodeKey], func(s rule.Sample) bool { return s.Time.Before(r.from) }))
		r.after.AddSamples(fresh.Samples)
		ledger.ReviseNode(r.Backend, r.before, r.after, r.from)
		for _, sample := range fresh.Samples {
			kept = append(kept, keyedSample{r.NodeKey, sample})
		}
	}
	_, err = q.Exec(ctx, `
		INSERT INTO usage.samples AS s SELECT * FROM `+sampleRows+`
		ON CONFLICT (backend, hostname, reported_at) DO UPDATE SET
			received_at = excluded.received_at, milli_gpus = excluded.milli_gpus, readable = excluded.readable
		WHERE excluded.received_at > s.received_at`, sampleColumns(kept)...)
	return err
}

// loadSamples reads each node's samples from the one in force when its revision begins. If a later
// one has settled, the revision begins there instead.
func loadSamples(ctx context.Context, q database.Querier, revisions []*revision) error {
	var (
		place  int
		first  time.Time
		sample rule.Sample
	)
	return database.Each(ctx, q, `
		SELECT k.place, greatest(k.since, base.reported_at), s.*
		FROM unnest($1::text[], $2::text[], $3::timestamptz[]) WITH ORDINALITY k (backend, hostname, since, place)
		LEFT JOIN LATERAL (
			SELECT reported_at FROM usage.samples
			WHERE (backend, hostname) = (k.backend, k.hostname) AND (reported_at <= k.since OR recorded_at < now() - $4::interval)
			ORDER BY reported_at DESC LIMIT 1
		) base ON true, LATERAL (
			SELECT reported_at, received_at, milli_gpus, readable FROM usage.samples
			WHERE (backend, hostname) = (k.backend, k.hostname) AND reported_at >= coalesce(base.reported_at, k.since) OFFSET 0
		) s ORDER BY k.place, s.reported_at`,
		[]any{
			xslices.Map(revisions, func(r *revision) string { return r.Backend }),
			xslices.Map(revisions, func(r *revision) string { return r.Hostname }),
			xslices.Map(revisions, func(r *revision) time.Time { return r.from }), settleAfter,
		},
		[]any{&place, &first, &sample.Time, &sample.Received, &sample.GPUs, &sample.Readable},
		func() error {
			r := revisions[place-1]
			r.from, r.before.Samples = first, append(r.before.Samples, sample)
			r.after.Samples = r.before.Samples
			return nil
		})
}
