package store

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
)

// sightings are a node's reports in one transaction.
type sightings struct {
	reports []rule.Run
	anyLate bool
	// anyBreak is for one that does not simply prolong the phase that the node is in.
	anyBreak bool
}

// sight notes a report that is about to be applied.
func (n *node) sight(stamp report.Stamp, description rule.Description) {
	n.sightings.reports = append(n.sightings.reports, rule.Run{First: stamp, Facts: description.Facts})
	prolongs := n.Exists() && stamp.Time.After(n.Reported.Time) && description.FactsDigest == n.Description.FactsDigest
	n.sightings.anyBreak = n.sightings.anyBreak || !prolongs
	n.sightings.anyLate = n.sightings.anyLate || stamp.Compare(n.Reported) < 0
}

// A revisit is the stretch of a node's past that reports, removals and cordons fall in, to its end.
type revisit struct {
	*node
	news, runs          []rule.Run
	newCordons, cordons []timeline.Cordon
	since               time.Time
	episodes            []timeline.Episode
}

// revisit returns nil if the node's reports are in order and change no facts, as most do.
func (n *node) revisit(removals []rule.Run) *revisit {
	r := &revisit{node: n}
	for _, change := range n.changes {
		if d := change.Decision; d != nil {
			r.newCordons, r.since = append(r.newCordons, timeline.Cordon{At: d.Time, On: !d.Lift}), times.Earliest(r.since, d.Time)
		}
	}
	if r.newCordons == nil && removals == nil && !n.sightings.anyLate && (len(n.changes) == 0 || !n.sightings.anyBreak) {
		return nil
	}
	r.news = slices.Concat(n.sightings.reports, removals)
	for _, run := range r.news {
		r.since = times.Earliest(r.since, run.First.Time)
	}
	return r
}

// queuePhases keeps the nodes' phases up to date, and adds to their changes what that does to their episodes.
func (s nodeSet) queuePhases(ctx context.Context, q database.Querier, statements *pgx.Batch, removals []keyedRemoval) error {
	removed := map[fleet.NodeKey][]rule.Run{}
	for _, r := range removals {
		removed[r.NodeKey] = append(removed[r.NodeKey], rule.Run{First: r.Stamp, Facts: timeline.Facts{Removal: r.Reason}})
	}
	var revisits []*revisit
	for key, n := range s {
		if r := n.revisit(removed[key]); r != nil {
			revisits = append(revisits, r)
		}
	}
	if len(revisits) == 0 {
		return nil
	}
	if err := loadRuns(ctx, q, revisits); err != nil {
		return err
	}
	if err := loadCordons(ctx, q, revisits); err != nil {
		return err
	}
	var stale, fresh []keyedRun
	for _, r := range revisits {
		merged := rule.MergeRuns(r.runs, r.loaded.Reported, r.news)
		r.episodes = rule.Retell(r.runs, merged, r.since, r.cordons, slices.Concat(r.cordons, r.newCordons))
		if !slices.EqualFunc(merged, r.runs, sameRun) {
			stale, fresh = appendRuns(stale, r.NodeKey, r.runs), appendRuns(fresh, r.NodeKey, merged)
		}
	}
	queueRuns(statements, stale, fresh)
	return announceEpisodes(ctx, q, revisits)
}

func sameRun(a, b rule.Run) bool {
	return a.Facts == b.Facts && a.First.Compare(b.First) == 0 && a.Last.Compare(b.Last) == 0 && reflect.DeepEqual(a.Standing, b.Standing)
}

func revisitKeys(revisits []*revisit, since func(*revisit) time.Time) []any {
	return []any{
		xslices.Map(revisits, func(r *revisit) string { return r.Backend }),
		xslices.Map(revisits, func(r *revisit) string { return r.Hostname }),
		xslices.Map(revisits, since),
	}
}

// loadRuns starts at the last run of reports that began before anything new, and has a standing.
func loadRuns(ctx context.Context, q database.Querier, revisits []*revisit) error {
	var (
		place int
		run   rule.Run
	)
	return database.Each(ctx, q, `
		SELECT k.place, p.* FROM unnest($1::text[], $2::text[], $3::timestamptz[]) WITH ORDINALITY k (backend, hostname, since, place)
		LEFT JOIN LATERAL (
			SELECT began_at, received_at FROM nodestate.phases
			WHERE (backend, hostname) = (k.backend, k.hostname) AND began_at < k.since AND NOT removed AND standing IS NOT NULL
			ORDER BY began_at DESC LIMIT 1
		) anchor ON true,
		LATERAL (
			SELECT began_at, received_at, last_reported_at, last_received_at, facts, standing FROM nodestate.phases
			WHERE (backend, hostname) = (k.backend, k.hostname) AND began_at >= coalesce(anchor.began_at, '-infinity')
				AND (began_at IS DISTINCT FROM anchor.began_at OR NOT removed OR received_at > anchor.received_at)
			OFFSET 0
		) p ORDER BY k.place, p.began_at, p.received_at NULLS FIRST`,
		revisitKeys(revisits, func(r *revisit) time.Time { return r.since }),
		[]any{
			&place, database.TimeInto(&run.First.Time), database.TimeInto(&run.First.Received),
			database.TimeInto(&run.Last.Time), database.TimeInto(&run.Last.Received), &run.Facts, &run.Standing,
		},
		func() error {
			revisits[place-1].runs = append(revisits[place-1].runs, run)
			run = rule.Run{}
			return nil
		})
}

type keyedRun struct {
	fleet.NodeKey
	rule.Run
}

func appendRuns(to []keyedRun, key fleet.NodeKey, runs []rule.Run) []keyedRun {
	for _, run := range runs {
		to = append(to, keyedRun{key, run})
	}
	return to
}

func runKeys(runs []keyedRun) []any {
	return []any{
		xslices.Map(runs, func(r keyedRun) string { return r.Backend }),
		xslices.Map(runs, func(r keyedRun) string { return r.Hostname }),
		xslices.Map(runs, func(r keyedRun) time.Time { return r.First.Time }),
		xslices.Map(runs, func(r keyedRun) bool { return r.Removal != "" }),
	}
}

func queueRuns(statements *pgx.Batch, stale, fresh []keyedRun) {
	if len(stale) > 0 {
		statements.Queue(`
			DELETE FROM nodestate.phases WHERE (backend, hostname, began_at, removed) IN (
				SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::bool[]))`, runKeys(stale)...)
	}
	if len(fresh) == 0 {
		return
	}
	statements.Queue(`
		INSERT INTO nodestate.phases (backend, hostname, began_at, removed, received_at, last_reported_at, last_received_at, facts, standing)
		SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::bool[],
			$5::timestamptz[], $6::timestamptz[], $7::timestamptz[], $8::jsonb[], $9::json[])`,
		append(runKeys(fresh),
			xslices.Map(fresh, func(r keyedRun) database.Time { return database.Time(r.First.Received) }),
			xslices.Map(fresh, func(r keyedRun) database.Time { return database.Time(r.Last.Time) }),
			xslices.Map(fresh, func(r keyedRun) database.Time { return database.Time(r.Last.Received) }),
			xslices.Map(fresh, func(r keyedRun) timeline.Facts { return r.Facts }),
			xslices.Map(fresh, func(r keyedRun) *timeline.Checkpoint { return r.Standing }))...)
}

// phaseSweep keeps the phase that a node was in at the cutoff, unless that is its removal.
func phaseSweep(keep time.Duration) owner.Sweep {
	return owner.Sweep{Table: "phases", Keep: keep, Expired: `recorded_at < cutoff AND began_at < cutoff AND (removed OR EXISTS (
		SELECT FROM nodestate.phases later WHERE (later.backend, later.hostname) = (t.backend, t.hostname) AND later.began_at < cutoff
			AND (later.began_at, later.received_at) > (t.began_at, t.received_at)))`}
}
