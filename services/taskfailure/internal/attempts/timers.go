package attempts

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/attempts/rule"
	"example.com/muster/services/taskfailure/internal/backendlock"
)

// decisionTimeout keeps a decision from resting on an answer of node-state's that has gone stale.
const decisionTimeout = 10 * time.Second

// A TimerRunner fetches the attempts that the timers could end, asks node-state about their nodes, and
// stores the rule's decisions. Each pass looks at every candidate, so those that must wait hold up no other.
type TimerRunner struct {
	rule.Timers
	Outbox    *outbox.Outbox
	NodeState musterv1.NodeStateServiceClient
	CatchUp   CatchUp
}

// A waitingAttempt is on a node that was removed before it came.
type waitingAttempt struct {
	rule.Key
	Node   string
	Since  time.Time
	Waited time.Duration
}

func (w waitingAttempt) nodeKey() fleet.NodeKey {
	return fleet.NodeKey{Backend: w.Backend, Hostname: w.Node}
}

// CheckRemovedNodes is a pass of the timer for nodes that have not returned.
func (t TimerRunner) CheckRemovedNodes(ctx context.Context) (bool, error) {
	// The rule leaves any shorter wait alone, so node-state need not be asked about it.
	candidates, err := database.Structs[waitingAttempt](ctx, t.Outbox.DB, `
		SELECT backend, task_uuid, retry_id, node, awaiting_node_since AS since, now() - awaiting_node_since AS waited
		FROM taskfailure.attempts WHERE awaiting_node_since <= now() - $1::interval ORDER BY backend, node`, t.ReturnWithin)
	if err != nil {
		return false, err
	}
	for chunk := range slices.Chunk(candidates, attemptsPerTransaction) {
		if err := t.checkWaiting(ctx, chunk); err != nil {
			return false, err
		}
	}
	return false, nil
}

// checkWaiting takes candidates in the order of their nodes.
func (t TimerRunner) checkWaiting(ctx context.Context, candidates []waitingAttempt) error {
	ctx, cancel := context.WithTimeout(ctx, decisionTimeout)
	defer cancel()
	absences, err := t.absencesOf(ctx, slices.Compact(xslices.Map(candidates, waitingAttempt.nodeKey)))
	if err != nil {
		return err
	}
	var (
		decided  []waitingAttempt
		backends []string
		expired  = map[rule.Key]*rule.Absence{}
	)
	for _, w := range candidates {
		absence := absences[w.nodeKey()]
		decision := t.OnRemovedNode(w.Waited, absence)
		if decision == rule.Wait {
			continue
		}
		decided = append(decided, w)
		backends = append(backends, w.Backend)
		if decision == rule.Expire {
			expired[w.Key] = absence
		}
	}
	return t.afterCatchUp(ctx, backends, func(tx *outbox.Tx) error {
		keys, err := stopWaiting(ctx, tx, decided)
		if err != nil {
			return err
		}
		return confirm(ctx, tx, keys, func(_ *attemptSet, a *attempt) *rule.Loss {
			if absence, ok := expired[a.Key]; ok {
				return a.LossByAbsence(absence.RemovedAt, t.ReturnWithin)
			}
			return nil
		})
	})
}

// absencesOf leaves out the nodes that have returned.
func (t TimerRunner) absencesOf(ctx context.Context, nodes []fleet.NodeKey) (map[fleet.NodeKey]*rule.Absence, error) {
	answer, err := t.NodeState.TimeAbsences(ctx, &musterv1.TimeAbsencesRequest{Nodes: xslices.Map(nodes, fleet.RefOf)})
	if err != nil {
		return nil, err
	}
	absences := map[fleet.NodeKey]*rule.Absence{}
	for _, a := range answer.GetAbsences() {
		absences[fleet.KeyOfRef(a.GetNode())] = &rule.Absence{
			RemovedAt: a.GetRemovedAt().AsTime(),
			Counted:   a.GetCounted().AsDuration(),
			Uncounted: answer.GetUncounted().AsDuration(),
		}
	}
	return absences, nil
}

// stopWaiting returns the attempts whose timers it has stopped. One that has meanwhile begun a new wait is left to that.
func stopWaiting(ctx context.Context, q database.Querier, attempts []waitingAttempt) ([]rule.Key, error) {
	rows := database.RowsOf(attempts, func(row *database.Row, w waitingAttempt) {
		setKey(row, w.Key)
		row.Time("since", w.Since)
	})
	return database.Structs[rule.Key](ctx, q, `
		UPDATE taskfailure.attempts a SET awaiting_node_since = NULL FROM {rows} k
		WHERE (a.backend, a.task_uuid, a.retry_id, a.awaiting_node_since) = (k.backend, k.task_uuid, k.retry_id, k.since)
		RETURNING a.backend, a.task_uuid, a.retry_id`, rows)
}

// CheckDeadNodes is a pass of the timer for nodes that stay unready without being deleted.
func (t TimerRunner) CheckDeadNodes(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, decisionTimeout)
	defer cancel()
	answer, err := t.NodeState.ListDeadNodes(ctx, &musterv1.ListDeadNodesRequest{UnreadyFor: durationpb.New(t.DeadAfter)})
	if err != nil || len(answer.GetNodes()) == 0 {
		return false, err
	}
	// The first reading only finds the backends to lock. The one that counts is made under their locks.
	dead := xslices.Map(answer.GetNodes(), fleet.KeyOfRef)
	keys, err := t.expiredOn(ctx, t.Outbox.DB, dead)
	if err != nil {
		return false, err
	}
	backends := slices.Compact(slices.Sorted(slices.Values(xslices.Map(keys, backendOf))))
	lockedNodes := slices.DeleteFunc(dead, func(node fleet.NodeKey) bool { return !slices.Contains(backends, node.Backend) })
	return false, t.afterCatchUp(ctx, backends, func(tx *outbox.Tx) error {
		keys, err := t.expiredOn(ctx, tx, lockedNodes)
		if err != nil {
			return err
		}
		return confirm(ctx, tx, keys, func(_ *attemptSet, a *attempt) *rule.Loss {
			return a.LossByDeadNode(storedNow(), t.DeadAfter)
		})
	})
}

// expiredOn returns the unfinished attempts on dead nodes that the rule ends now.
func (t TimerRunner) expiredOn(ctx context.Context, q database.Querier, dead []fleet.NodeKey) ([]rule.Key, error) {
	type candidate struct {
		rule.Key
		PlacedFor time.Duration
	}
	nodes := database.RowsOf(dead, func(row *database.Row, node fleet.NodeKey) {
		row.Text("backend", node.Backend)
		row.Text("node", node.Hostname)
	})
	candidates, err := database.Structs[candidate](ctx, q, `
		SELECT a.backend, a.task_uuid, a.retry_id, now() - a.placed_seen_at AS placed_for
		FROM {rows} k JOIN taskfailure.attempts a USING (backend, node) WHERE a.finished_at IS NULL`, nodes)
	var expired []rule.Key
	for _, c := range candidates {
		if t.OnDeadNode(c.PlacedFor) == rule.Expire {
			expired = append(expired, c.Key)
		}
	}
	return expired, err
}

// afterCatchUp reads the tasks topic to its end, where a task's own finish may be waiting, and then
// runs fn with the backends locked.
func (t TimerRunner) afterCatchUp(ctx context.Context, backends []string, fn func(*outbox.Tx) error) error {
	if len(backends) == 0 {
		return nil
	}
	if err := t.CatchUp(ctx); err != nil {
		return err
	}
	return backendlock.InTx(ctx, t.Outbox, backends, fn)
}
