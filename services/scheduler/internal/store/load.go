package store

import (
	"context"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/scheduler/internal/engine"
)

// Load fills a new engine.
func Load(ctx context.Context, q database.Querier, e *engine.Engine) error {
	var encoded []byte
	if err := database.Each(ctx, q, `SELECT definition FROM scheduler.queues`, nil, []any{&encoded}, func() error {
		var queue musterv1.Queue
		// Unknown fields may come from a newer release.
		err := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, &queue)
		e.LoadQueue(&queue)
		return err
	}); err != nil {
		return err
	}
	executors, err := database.Collect[engine.ExecutorRow](ctx, q, `SELECT backend, name, hostname, runs, drained, lost FROM scheduler.executors`)
	if err != nil {
		return err
	}
	for _, x := range executors {
		e.LoadExecutor(x)
	}
	var n engine.NodeRow
	if err := database.Each(ctx, q, `SELECT backend, hostname, revision, removed_at, reported_at, received_at, others, state FROM scheduler.nodes`, nil,
		[]any{&n.Backend, &n.Hostname, &n.Revision, database.TimeInto(&n.RemovedAt), database.TimeInto(&n.Reported.Time), database.TimeInto(&n.Reported.Received), &n.Others, &encoded},
		func() error {
			n.State = &musterv1.NodeState{}
			err := record.Decode(encoded, n.State)
			e.LoadNode(n)
			n.Others = nil
			return err
		}); err != nil {
		return err
	}
	return eachJob(ctx, q, "finished_at IS NULL", nil, e.LoadJob)
}

func eachJob(ctx context.Context, q database.Querier, where string, args []any, visit func(engine.JobRow) error) error {
	var (
		j      engine.JobRow
		status []byte
	)
	return database.Each(ctx, q, `
		SELECT id, sequence, queue, job_set, name, submitted_by, nullif(groups, '[]'), submitted_at, revision, spec, status
		FROM scheduler.jobs WHERE `+where, args,
		[]any{&j.ID, &j.Sequence, &j.Queue, &j.Set, &j.Name, &j.User, &j.Groups, database.TimeInto(&j.SubmittedAt), &j.Revision, &j.Spec, &status},
		func() error {
			j.Status = &musterv1.JobStatus{}
			err := proto.Unmarshal(status, j.Status)
			if err == nil {
				err = visit(j)
			}
			j.Groups = nil
			return err
		})
}

// Jobs returns those of the jobs that are stored, by id.
func Jobs(ctx context.Context, q database.Querier, ids []string) (map[string]engine.JobRow, error) {
	found := map[string]engine.JobRow{}
	if len(ids) == 0 {
		return found, nil
	}
	return found, eachJob(ctx, q, "id = ANY ($1)", []any{xslices.Map(ids, safetext.Clean)}, func(j engine.JobRow) error {
		found[j.ID] = j
		return nil
	})
}

// Whole is a job as the API gives it.
func Whole(j engine.JobRow) (*musterv1.Job, error) {
	job := &musterv1.Job{Id: j.ID, Spec: &musterv1.JobSpec{}, User: j.User, Groups: j.Groups, SubmittedAt: times.ToProto(j.SubmittedAt), Status: j.Status}
	return job, proto.Unmarshal(j.Spec, job.Spec)
}

// Known says which of the jobs are stored.
func Known(ctx context.Context, q database.Querier, ids []string) (map[string]bool, error) {
	var (
		known = map[string]bool{}
		id    string
	)
	if len(ids) == 0 {
		return known, nil
	}
	return known, database.Each(ctx, q, `SELECT id FROM scheduler.jobs WHERE id = ANY ($1)`, []any{xslices.Map(ids, safetext.Clean)}, []any{&id}, func() error {
		known[id] = true
		return nil
	})
}
