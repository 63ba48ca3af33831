package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
	"example.com/muster/services/taskfailure/internal/rule"
)

// An attempt is a row being worked on.
type attempt struct {
	rule.Attempt
	// announced is the attempt as readers last saw it.
	announced    rule.Attempt
	lastReceived time.Time
	inDoubt      bool
	revision     int64
	// failureChanged is set if it has news for the table of failures.
	failureChanged bool
}

func (a *attempt) recordKey() string { return fleet.TaskKey(a.Backend, a.TaskUUID) }

func (a *attempt) nodeKey() fleet.NodeKey {
	return fleet.NodeKey{Backend: a.Backend, Hostname: a.Node}
}

// An attemptSet is the attempts of one transaction, with what could suggest their loss.
type attemptSet struct {
	attempts map[rule.Key]*attempt
	// revisions is by record key, which all attempts at a task share.
	revisions map[string]int64
	removals  map[fleet.NodeKey][]fleet.Removal
	// unlisted holds the time of the backend's inventory, for attempts that it lacks.
	unlisted map[rule.Key]time.Time
	// steps are the states that the attempts have been through, in order, and are yet to be announced.
	steps []rule.Attempt
}

func backendOf(k rule.Key) string { return k.Backend }
func taskOf(k rule.Key) string    { return k.TaskUUID }
func retryOf(k rule.Key) int32    { return k.RetryID }

// load reads attempts, whose backends must be locked, ready for the updates that are to come.
func load(ctx context.Context, q database.Querier, keys []rule.Key, updates []report.Report) (*attemptSet, error) {
	s := &attemptSet{
		attempts: map[rule.Key]*attempt{}, revisions: map[string]int64{},
		removals: map[fleet.NodeKey][]fleet.Removal{}, unlisted: map[rule.Key]time.Time{},
	}
	for _, key := range keys {
		s.attempts[key] = &attempt{Attempt: rule.Attempt{Key: key}}
	}
	keys = slices.Collect(maps.Keys(s.attempts))
	var (
		row      attempt
		evidence []byte
	)
	err := database.Each(ctx, q, `
		SELECT a.backend, a.task_uuid, a.retry_id, a.revision, a.last_received_at, a.doubted_at IS NOT NULL,
			CASE WHEN a.retry_id = k.retry_id THEN a.evidence END
		FROM unnest($1::text[], $2::text[], $3::int[]) k (backend, task_uuid, retry_id)
		JOIN taskfailure.attempts a USING (backend, task_uuid)`,
		[]any{xslices.Map(keys, backendOf), xslices.Map(keys, taskOf), xslices.Map(keys, retryOf)},
		[]any{&row.Backend, &row.TaskUUID, &row.RetryID, &row.revision, database.TimeInto(&row.lastReceived), &row.inDoubt, &evidence},
		func() error {
			s.revisions[row.recordKey()] = max(s.revisions[row.recordKey()], row.revision)
			if evidence == nil {
				return nil
			}
			a := s.attempts[row.Key]
			*a = row
			err := json.Unmarshal(evidence, &a.Attempt)
			a.announced = a.Attempt
			return err
		})
	if err != nil {
		return nil, err
	}

	// The earliest time at which each node matters.
	nodes := map[fleet.NodeKey]time.Time{}
	need := func(backend, node string, since time.Time) {
		if key := (fleet.NodeKey{Backend: backend, Hostname: node}); node != "" {
			nodes[key] = times.Earliest(nodes[key], since)
		}
	}
	for _, a := range s.attempts {
		need(a.Backend, a.Node, a.PlacedAt)
	}
	for _, r := range updates {
		need(r.Backend, r.Message.GetUpdatePod().GetNode(), r.Time)
	}
	if err := s.loadRemovals(ctx, q, nodes); err != nil {
		return nil, err
	}
	return s, s.loadUnlisted(ctx, q, updates)
}

func (s *attemptSet) loadRemovals(ctx context.Context, q database.Querier, since map[fleet.NodeKey]time.Time) error {
	nodes := slices.Collect(maps.Keys(since))
	var r fleet.Removal
	return database.Each(ctx, q, `
		SELECT r.backend, r.hostname, r.removed_at, r.reason
		FROM unnest($1::text[], $2::text[], $3::timestamptz[]) k (backend, hostname, since)
		JOIN taskfailure.removals r USING (backend, hostname) WHERE r.removed_at >= k.since ORDER BY r.removed_at`,
		append(nodeColumns(nodes), xslices.Map(nodes, func(k fleet.NodeKey) time.Time { return since[k] })),
		[]any{&r.Backend, &r.Hostname, database.TimeInto(&r.Time), &r.Reason},
		func() error {
			s.removals[r.NodeKey] = append(s.removals[r.NodeKey], r)
			return nil
		})
}

// suspected is the earliest loss that the tables suggest for an attempt, or nil.
func (s *attemptSet) suspected(a *attempt) *rule.Loss {
	return rule.Earlier(a.LossByRemoval(s.removals[a.nodeKey()]), a.LossByInventory(s.unlisted[a.Key]))
}

// settle notes what follows from an attempt's evidence as it now is.
func (s *attemptSet) settle(a *attempt) {
	a.inDoubt = a.Settle(s.suspected(a))
	s.steps = append(s.steps, a.Attempt)
}

func momentOf(a rule.Attempt) moment {
	return moment{fleet.NodeKey{Backend: a.Backend, Hostname: a.Node}, a.Outcome.FinishedAt}
}

// announce holds each step that is a failure against its node's episodes, and publishes the steps.
func (s *attemptSet) announce(ctx context.Context, tx *outbox.Tx) error {
	moments := map[moment]bool{}
	for _, step := range s.steps {
		if step.Failed() && step.Node != "" {
			moments[momentOf(step)] = true
		}
	}
	episodes, err := episodesAround(ctx, tx, slices.Collect(maps.Keys(moments)))
	if err != nil {
		return err
	}
	for _, step := range s.steps {
		a := s.attempts[step.Key]
		step.Judge(episodes[momentOf(step)])
		change := step.Announce(a.announced)
		a.failureChanged = a.failureChanged || step.Blame != a.announced.Blame || (change != nil && step.Failed())
		a.Attempt, a.announced = step, step
		if change == nil {
			continue
		}
		if err := s.publish(tx, a, change); err != nil {
			return err
		}
	}
	return nil
}

func (s *attemptSet) publish(tx *outbox.Tx, a *attempt, change *musterv1.TaskChange) error {
	key := a.recordKey()
	a.revision = fleet.NextRevision(s.revisions[key])
	s.revisions[key], change.Revision = a.revision, a.revision
	return tx.Publish(registry.TaskChangesTopic, key, change)
}

// existing returns the attempts that have had a report, in key order.
func (s *attemptSet) existing() []*attempt {
	attempts := slices.SortedFunc(maps.Values(s.attempts), func(a, b *attempt) int { return a.Compare(b.Key) })
	return slices.DeleteFunc(attempts, func(a *attempt) bool { return a.Outcome.Status == "" })
}

// details are stored as JSON under these names, which the published view reads.
type details struct {
	Container string            `json:"container,omitempty"`
	PodIP     string            `json:"pod_ip,omitempty"`
	Namespace string            `json:"namespace,omitempty"`
	PodName   string            `json:"pod_name,omitempty"`
	OwnerKind string            `json:"owner_kind,omitempty"`
	OwnerName string            `json:"owner_name,omitempty"`
	Team      string            `json:"team,omitempty"`
	Requests  map[string]string `json:"requests,omitempty"`
	Image     string            `json:"image,omitempty"`
	Reason    string            `json:"reason,omitempty"`
	Restarts  int32             `json:"restarts,omitempty"`
	PlacedAt  time.Time         `json:"placed_at,omitzero"`
	DeletedAt time.Time         `json:"deletion_began_at,omitzero"`
}

func (s *attemptSet) save(ctx context.Context, tx *outbox.Tx) error {
	if err := s.announce(ctx, tx); err != nil {
		return err
	}
	attempts := s.existing()
	tasks := xslices.Map(attempts, (*attempt).Task)
	evidence, described := make([][]byte, len(attempts)), make([][]byte, len(attempts))
	for i, t := range tasks {
		var err error
		if evidence[i], err = json.Marshal(attempts[i].Attempt); err != nil {
			return err
		}
		described[i], err = json.Marshal(&details{
			Container: t.GetContainer(), PodIP: t.GetPodIp(), Namespace: t.GetNamespace(), PodName: t.GetPodName(),
			OwnerKind: t.GetOwnerKind(), OwnerName: t.GetOwnerName(), Team: t.GetTeam(), Requests: t.GetRequests(),
			Image: t.GetImage(), Reason: t.GetReason(), Restarts: t.GetRestarts(), PlacedAt: attempts[i].HeldAt, DeletedAt: attempts[i].DeletedAt,
		})
		if err != nil {
			return err
		}
	}
	times := func(pick func(*attempt) time.Time) []database.Time {
		return xslices.Map(attempts, func(a *attempt) database.Time { return database.Time(pick(a)) })
	}
	var statements pgx.Batch
	statements.Queue(`
		INSERT INTO taskfailure.attempts AS a (backend, task_uuid, retry_id, workflow_uuid, node, status, exit_code, cause, message,
			details, first_reported_at, placed_at, started_at, last_reported_at, finished_at, last_received_at, revision, evidence,
			doubted_at, awaiting_node_since)
		SELECT backend, task_uuid, retry_id, workflow_uuid, node, status, exit_code, cause, message,
			details::jsonb, first_reported_at, placed_at, started_at, last_reported_at, finished_at, last_received_at, revision, evidence::json,
			CASE WHEN in_doubt THEN clock_timestamp() END,
			(SELECT clock_timestamp() FROM taskfailure.removals r
				WHERE (r.backend, r.hostname) = (k.backend, k.node) AND r.removed_at < k.placed_at LIMIT 1)
		FROM unnest($1::text[], $2::text[], $3::int[], $4::text[], $5::text[], $6::text[], $7::int[], $8::text[], $9::text[],
			$10::text[], $11::timestamptz[], $12::timestamptz[], $13::timestamptz[], $14::timestamptz[], $15::timestamptz[],
			$16::timestamptz[], $17::bigint[], $18::text[], $19::bool[])
			k (backend, task_uuid, retry_id, workflow_uuid, node, status, exit_code, cause, message,
			details, first_reported_at, placed_at, started_at, last_reported_at, finished_at, last_received_at, revision, evidence, in_doubt)
		ON CONFLICT (backend, task_uuid, retry_id) DO UPDATE SET
			workflow_uuid = excluded.workflow_uuid, node = excluded.node, status = excluded.status, exit_code = excluded.exit_code,
			cause = excluded.cause, message = excluded.message, details = excluded.details,
			first_reported_at = excluded.first_reported_at, placed_at = excluded.placed_at, started_at = excluded.started_at,
			last_reported_at = excluded.last_reported_at, finished_at = excluded.finished_at,
			last_received_at = excluded.last_received_at, revision = excluded.revision, evidence = excluded.evidence,
			placed_seen_at = CASE WHEN a.node = excluded.node THEN a.placed_seen_at ELSE excluded.placed_seen_at END,
			awaiting_node_since = CASE WHEN a.node = excluded.node THEN a.awaiting_node_since ELSE excluded.awaiting_node_since END,
			doubted_at = CASE WHEN excluded.doubted_at IS NOT NULL THEN coalesce(a.doubted_at, excluded.doubted_at) END`,
		xslices.Map(tasks, (*musterv1.Task).GetBackend), xslices.Map(tasks, (*musterv1.Task).GetTaskUuid),
		xslices.Map(tasks, (*musterv1.Task).GetRetryId), xslices.Map(tasks, (*musterv1.Task).GetWorkflowUuid),
		xslices.Map(tasks, (*musterv1.Task).GetNode), xslices.Map(tasks, (*musterv1.Task).GetStatus),
		xslices.Map(tasks, func(t *musterv1.Task) *int32 { return t.ExitCode }),
		xslices.Map(tasks, (*musterv1.Task).GetCause), xslices.Map(tasks, (*musterv1.Task).GetMessage), described,
		times(func(a *attempt) time.Time { return a.FirstAt }), times(func(a *attempt) time.Time { return a.PlacedAt }),
		times(func(a *attempt) time.Time { return a.Started() }), times(func(a *attempt) time.Time { return a.LastAt }),
		times(func(a *attempt) time.Time { return a.Outcome.FinishedAt }), times(func(a *attempt) time.Time { return a.lastReceived }),
		xslices.Map(attempts, func(a *attempt) int64 { return a.revision }), evidence,
		xslices.Map(attempts, func(a *attempt) bool { return a.inDoubt }))
	queueTaskFailures(&statements, attempts)
	return tx.SendBatch(ctx, &statements).Close()
}
