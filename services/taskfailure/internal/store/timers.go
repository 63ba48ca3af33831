package store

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
	"example.com/muster/services/taskfailure/internal/rule"
)

// verdictTimeout keeps a verdict from resting on an answer that has gone stale.
const verdictTimeout = 10 * time.Second

// Timers end attempts whose node has been away or unready for too long. Only node-state knows how
// much of that time anyone was listening, so every verdict starts with asking it.
type Timers struct {
	ReturnWithin, DeadAfter time.Duration

	Outbox    *outbox.Outbox
	NodeState musterv1.NodeStateServiceClient
	// CatchUp returns once everything that the tasks topic held at its call is in the tables.
	CatchUp func(context.Context) error
}

// An awaiting attempt is on a node that was removed before it came.
type awaiting struct {
	rule.Key
	Node   string
	Since  time.Time
	Waited time.Duration
}

func (w awaiting) nodeKey() fleet.NodeKey {
	return fleet.NodeKey{Backend: w.Backend, Hostname: w.Node}
}

// JudgeAbsences is a pass of the timer for nodes that have not returned.
func (t Timers) JudgeAbsences(ctx context.Context) (bool, error) {
	due, err := database.Collect[awaiting](ctx, t.Outbox.DB, `
		SELECT backend, task_uuid, retry_id, node, awaiting_node_since, now() - awaiting_node_since FROM taskfailure.attempts
		WHERE awaiting_node_since <= now() - $1::interval ORDER BY backend, node`, t.ReturnWithin)
	if err != nil {
		return false, err
	}
	for some := range slices.Chunk(due, attemptsPerTransaction) {
		if err := t.judgeAbsences(ctx, some); err != nil {
			return false, err
		}
	}
	return false, nil
}

func (t Timers) judgeAbsences(ctx context.Context, due []awaiting) error {
	ctx, cancel := context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	nodes := xslices.Map(slices.Compact(xslices.Map(due, awaiting.nodeKey)), fleet.RefOf)
	answer, err := t.NodeState.TimeAbsences(ctx, &musterv1.TimeAbsencesRequest{Nodes: nodes})
	if err != nil {
		return err
	}
	absences := map[fleet.NodeKey]*musterv1.Absence{}
	for _, a := range answer.GetAbsences() {
		absences[fleet.KeyOfRef(a.GetNode())] = a
	}
	decided := slices.DeleteFunc(due, func(w awaiting) bool {
		a := absences[w.nodeKey()]
		return a != nil && min(a.GetCounted().AsDuration(), w.Waited-answer.GetUncounted().AsDuration()) < t.ReturnWithin
	})
	return t.decide(ctx, xslices.Map(decided, func(w awaiting) string { return w.Backend }), func(tx *outbox.Tx) error {
		keys := xslices.Map(decided, func(w awaiting) rule.Key { return w.Key })
		// An attempt that has begun to wait afresh meanwhile is left to its new timer.
		keys, err := database.Collect[rule.Key](ctx, tx, `
			UPDATE taskfailure.attempts a SET awaiting_node_since = NULL
			FROM unnest($1::text[], $2::text[], $3::int[], $4::timestamptz[]) k (backend, task_uuid, retry_id, since)
			WHERE (a.backend, a.task_uuid, a.retry_id, a.awaiting_node_since) = (k.backend, k.task_uuid, k.retry_id, k.since)
			RETURNING a.backend, a.task_uuid, a.retry_id`,
			xslices.Map(keys, backendOf), xslices.Map(keys, taskOf), xslices.Map(keys, retryOf),
			xslices.Map(decided, func(w awaiting) time.Time { return w.Since }))
		if err != nil {
			return err
		}
		return confirm(ctx, tx, keys, func(_ *attemptSet, a *attempt) *rule.Loss {
			if absence := absences[a.nodeKey()]; absence != nil {
				return a.LossByAbsence(absence.GetRemovedAt().AsTime(), t.ReturnWithin)
			}
			return nil
		})
	})
}

// JudgeDeadNodes is a pass of the timer for nodes that stay unready without being deleted.
func (t Timers) JudgeDeadNodes(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	answer, err := t.NodeState.ListDeadNodes(ctx, &musterv1.ListDeadNodesRequest{UnreadyFor: durationpb.New(t.DeadAfter)})
	if err != nil || len(answer.GetNodes()) == 0 {
		return false, err
	}
	// A task that has only just appeared on a dead node may be the first sign of its recovery.
	doomed := func(q database.Querier, backends []string) ([]rule.Key, error) {
		return database.Collect[rule.Key](ctx, q, `
			SELECT a.backend, a.task_uuid, a.retry_id
			FROM unnest($1::text[], $2::text[]) k (backend, node) JOIN taskfailure.attempts a USING (backend, node)
			WHERE a.finished_at IS NULL AND a.placed_seen_at <= now() - $3::interval AND ($4::text[] IS NULL OR a.backend = ANY($4))`,
			xslices.Map(answer.GetNodes(), (*musterv1.NodeRef).GetBackend), xslices.Map(answer.GetNodes(), (*musterv1.NodeRef).GetHostname),
			min(t.ReturnWithin, t.DeadAfter), backends)
	}
	keys, err := doomed(t.Outbox.DB, nil)
	if err != nil {
		return false, err
	}
	backends := xslices.Map(keys, backendOf)
	return false, t.decide(ctx, backends, func(tx *outbox.Tx) error {
		keys, err := doomed(tx, backends)
		if err != nil {
			return err
		}
		return confirm(ctx, tx, keys, func(_ *attemptSet, a *attempt) *rule.Loss { return a.LossByDeadNode(now(), t.DeadAfter) })
	})
}

// decide reads the tasks topic to its end, then runs verdict with the backends locked.
func (t Timers) decide(ctx context.Context, backends []string, verdict func(*outbox.Tx) error) error {
	if len(backends) == 0 {
		return nil
	}
	if err := t.CatchUp(ctx); err != nil {
		return err
	}
	return t.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		if err := tx.Lock(ctx, backends); err != nil {
			return err
		}
		return verdict(tx)
	})
}
