// Package runs keeps the runs that attempts are members of: their generations, their first failures and
// their state. It gives the verdicts that make peers of attempts, and publishes run-changes.
//
// All that it stores follows from the attempts, the suspensions and the nodes' troubles. A change to any
// of those queues the run in changedruns, and a background pass then judges it again.
package runs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/attempts"
	attemptrule "example.com/muster/services/taskfailure/internal/attempts/rule"
	"example.com/muster/services/taskfailure/internal/backendlock"
	"example.com/muster/services/taskfailure/internal/changedruns"
	"example.com/muster/services/taskfailure/internal/divisions"
	"example.com/muster/services/taskfailure/internal/episodes"
	"example.com/muster/services/taskfailure/internal/gpufaults"
	"example.com/muster/services/taskfailure/internal/runs/rule"
	"example.com/muster/services/taskfailure/internal/suspensions"
)

// runsPerTransaction is small, since the reports of their backend wait while runs are judged.
const runsPerTransaction = 100

// Sweep prunes the runs that ended longer ago than keep, with their generations. It waits for their
// attempts to go, as a late report of one would otherwise bring back a part of its run.
func Sweep(keep time.Duration) owner.Sweep {
	return owner.Sweep{
		Table:   "runs",
		Expired: "finished_at < cutoff AND NOT EXISTS (SELECT FROM taskfailure.attempts WHERE run_id = t.id)",
		Keep:    keep,
	}
}

// A Judge brings runs up to date with their members.
type Judge struct {
	Outbox *outbox.Outbox
	// CatchUp returns once everything that the topics of tasks and nodes held at its call is in the tables.
	CatchUp func(context.Context) error
}

// Pass judges some of each backend's changed runs, and says whether more are waiting.
func (j Judge) Pass(ctx context.Context) (more bool, err error) { return j.pass(ctx, false) }

// UrgentPass is Pass for the runs whose members may have become peers.
func (j Judge) UrgentPass(ctx context.Context) (more bool, err error) { return j.pass(ctx, true) }

func (j Judge) pass(ctx context.Context, onlyUrgent bool) (more bool, err error) {
	backends, err := changedruns.Backends(ctx, j.Outbox.DB, onlyUrgent)
	if err != nil || len(backends) == 0 {
		return false, err
	}
	// A run's ranks fail together. Judging it on a part of their reports would only have them all corrected twice.
	if err := j.CatchUp(ctx); err != nil {
		return false, err
	}
	return backendlock.Each(ctx, j.Outbox, backends, func(ctx context.Context, tx *outbox.Tx, backend string) (bool, error) {
		changed, err := changedruns.Peek(ctx, tx, backend, onlyUrgent, runsPerTransaction)
		if err != nil || len(changed) == 0 {
			return false, err
		}
		return len(changed) == runsPerTransaction, judge(ctx, tx, backend, changed)
	})
}

// judge works out a locked backend's runs again, each from the launch that its oldest changed member is in.
func judge(ctx context.Context, tx *outbox.Tx, backend string, changed []changedruns.Run) error {
	ids := xslices.Map(changed, func(r changedruns.Run) string { return r.ID })
	runs, err := load(ctx, tx, changed)
	if err != nil {
		return err
	}
	since := map[string]time.Time{}
	for _, r := range runs {
		since[r.id] = r.judgedFrom
	}
	members, err := attempts.MembersOf(ctx, tx, since)
	if err != nil {
		return err
	}
	nodes, err := nodesOf(ctx, tx, backend, slices.Concat(slices.Collect(maps.Values(members))...))
	if err != nil {
		return err
	}
	suspended, err := suspensions.Load(ctx, tx, ids)
	if err != nil {
		return err
	}

	verdicts := map[attemptrule.Key]attemptrule.Verdict{}
	var (
		judged []*row
		again  []changedruns.Run
	)
	for _, r := range runs {
		if len(members[r.id]) == 0 && r.earlier.Generations > 0 {
			// Its last launch has turned out to be another run's, so the one before must say what state it is in.
			again = append(again, changedruns.Run{Backend: backend, ID: r.id, Since: r.judgedFrom.Add(-time.Microsecond)})
			continue
		}
		judgement := rule.Judge(members[r.id], nodes)
		maps.Copy(verdicts, judgement.Verdicts)
		r.generations = judgement.Generations
		r.totals = r.earlier.With(r.generations)
		r.run = judgement.Run(r.totals, suspended[r.id])
		if err := r.publish(tx); err != nil {
			return err
		}
		judged = append(judged, r)
	}
	if err := attempts.SetVerdicts(ctx, tx, verdicts); err != nil {
		return err
	}
	var statements pgx.Batch
	if err := queueRuns(&statements, judged); err != nil {
		return err
	}
	changedruns.QueueDone(&statements, backend, ids)
	changedruns.Queue(&statements, again)
	return tx.SendBatch(ctx, &statements).Close()
}

// nodesOf reads what has happened to the members' nodes, by hostname, since the oldest member on each was created.
func nodesOf(ctx context.Context, q database.Querier, backend string, members []*attemptrule.Attempt) (map[string]rule.Node, error) {
	since := map[fleet.NodeKey]time.Time{}
	for _, a := range members {
		if key := (fleet.NodeKey{Backend: backend, Hostname: a.Node}); a.Node != "" {
			since[key] = times.Earliest(since[key], a.CreatedAt().Add(-attemptrule.FaultsMatterFor))
		}
	}
	keys := slices.Collect(maps.Keys(since))
	outages, err := episodes.OutagesSince(ctx, q, xslices.Map(keys, func(key fleet.NodeKey) episodes.Moment {
		return episodes.Moment{NodeKey: key, At: since[key]}
	}))
	if err != nil {
		return nil, err
	}
	faults, err := gpufaults.Since(ctx, q, since)
	if err != nil {
		return nil, err
	}
	divided, err := divisions.Load(ctx, q, keys)
	nodes := map[string]rule.Node{}
	for _, key := range keys {
		nodes[key.Hostname] = rule.Node{Outages: outages[key], Faults: faults[key], Divisions: divided[key].Divisions}
	}
	return nodes, err
}
