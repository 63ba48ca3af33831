package store

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
	"example.com/muster/services/scheduler/internal/engine"
)

// rowsPerStatement bounds memory when a large job set is cancelled.
const rowsPerStatement = 10_000

// Save stores the changes, and deletes the rows of the inbox that went into them, all or nothing.
// After any error the engine is ahead of the database, and must be loaded afresh.
func (f *Fence) Save(ctx context.Context, box *outbox.Outbox, c engine.Changes, inbox []int64) error {
	err := box.InTx(ctx, func(tx *outbox.Tx) error {
		if err := f.pass(ctx, tx); err != nil {
			return err
		}
		w := writes{}
		if len(inbox) > 0 {
			w.Queue(`DELETE FROM scheduler.inbox WHERE id = ANY ($1)`, inbox)
		}
		w.queues(c)
		w.nodes(c.Nodes)
		w.executors(c.Executors)
		for some := range slices.Chunk(c.Jobs, rowsPerStatement) {
			w.jobs(tx, some)
			if err := w.send(ctx, tx); err != nil {
				return err
			}
		}
		return w.send(ctx, tx)
	})
	if err == nil {
		f.writes++
	}
	return err
}

type writes struct {
	pgx.Batch
	err error
}

func (w *writes) send(ctx context.Context, tx pgx.Tx) error {
	if w.err != nil || w.Len() == 0 {
		return w.err
	}
	defer func() { w.Batch = pgx.Batch{} }()
	return tx.SendBatch(ctx, &w.Batch).Close()
}

func (w *writes) keep(encoded []byte, err error) []byte {
	w.err = cmp.Or(w.err, err)
	return encoded
}

func (w *writes) queues(c engine.Changes) {
	for _, name := range c.DeletedQueues {
		w.Queue(`DELETE FROM scheduler.queues WHERE name = $1`, name)
	}
	for _, q := range c.Queues {
		w.Queue(`INSERT INTO scheduler.queues VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET definition = excluded.definition`,
			q.GetName(), w.keep(protojson.MarshalOptions{UseProtoNames: true}.Marshal(q)))
	}
	for _, key := range c.ForgottenNodes {
		w.Queue(`DELETE FROM scheduler.nodes WHERE (backend, hostname) = ($1, $2)`, key.Backend, key.Hostname)
	}
	for _, x := range c.ForgottenExecutors {
		w.Queue(`DELETE FROM scheduler.executors WHERE (backend, name) = ($1, $2)`, x.Backend, x.Name)
	}
}

func (w *writes) nodes(rows []engine.NodeRow) {
	if len(rows) == 0 {
		return
	}
	type row = engine.NodeRow
	w.Queue(`
		INSERT INTO scheduler.nodes AS n (backend, hostname, revision, removed_at, reported_at, received_at, others, state)
		SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::timestamptz[], $5::timestamptz[], $6::timestamptz[], $7::jsonb[], $8::bytea[])
		ON CONFLICT (backend, hostname) DO UPDATE SET revision = excluded.revision, removed_at = excluded.removed_at,
			reported_at = excluded.reported_at, received_at = excluded.received_at, others = excluded.others, state = coalesce(excluded.state, n.state)`,
		xslices.Map(rows, func(n row) string { return n.Backend }), xslices.Map(rows, func(n row) string { return n.Hostname }),
		xslices.Map(rows, func(n row) int64 { return n.Revision }),
		xslices.Map(rows, func(n row) database.Time { return database.Time(n.RemovedAt) }),
		xslices.Map(rows, func(n row) database.Time { return database.Time(n.Reported.Time) }),
		xslices.Map(rows, func(n row) database.Time { return database.Time(n.Reported.Received) }),
		xslices.Map(rows, func(n row) []byte { return w.keep(json.Marshal(n.Others)) }),
		xslices.Map(rows, func(n row) []byte { return w.keep(proto.Marshal(n.State)) }))
}

func (w *writes) executors(rows []engine.ExecutorRow) {
	if len(rows) == 0 {
		return
	}
	type row = engine.ExecutorRow
	w.Queue(`
		INSERT INTO scheduler.executors (backend, name, hostname, runs, drained, lost)
		SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::bool[], $6::bool[])
		ON CONFLICT (backend, name) DO UPDATE SET hostname = excluded.hostname, runs = excluded.runs, drained = excluded.drained, lost = excluded.lost`,
		xslices.Map(rows, func(x row) string { return x.Backend }), xslices.Map(rows, func(x row) string { return x.Name }),
		xslices.Map(rows, func(x row) string { return x.Hostname }), xslices.Map(rows, func(x row) string { return x.Runs }),
		xslices.Map(rows, func(x row) bool { return x.Drained }), xslices.Map(rows, func(x row) bool { return x.Lost }))
}

func (w *writes) jobs(tx *outbox.Tx, rows []engine.JobRow) {
	type row = engine.JobRow
	var fresh, known []row
	for _, j := range rows {
		if j.New {
			fresh = append(fresh, j)
		} else {
			known = append(known, j)
		}
		if j.Moved {
			w.err = cmp.Or(w.err, tx.Publish(registry.JobChangesTopic, j.ID, changeOf(j)))
		}
	}
	changing := func(rows []row) []any {
		return []any{
			xslices.Map(rows, func(j row) string { return j.ID }), xslices.Map(rows, func(j row) string { return j.Status.GetState() }),
			xslices.Map(rows, func(j row) database.Time { return database.Time(times.FromProto(j.Status.GetFinishedAt())) }),
			xslices.Map(rows, func(j row) int64 { return j.Revision }),
			xslices.Map(rows, func(j row) []byte { return w.keep(proto.Marshal(j.Status)) }),
		}
	}
	if len(known) > 0 {
		w.Queue(`
			UPDATE scheduler.jobs j SET state = k.state, finished_at = k.finished_at, revision = k.revision, status = k.status
			FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::bigint[], $5::bytea[]) k (id, state, finished_at, revision, status)
			WHERE j.id = k.id`, changing(known)...)
	}
	if len(fresh) > 0 {
		w.Queue(`
			INSERT INTO scheduler.jobs (id, state, finished_at, revision, status, sequence, queue, job_set, name, submitted_by, groups, submitted_at, spec, public_spec)
			SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::bigint[], $5::bytea[], $6::bigint[], $7::text[], $8::text[],
				$9::text[], $10::text[], $11::jsonb[], $12::timestamptz[], $13::bytea[], $14::bytea[])`,
			append(changing(fresh),
				xslices.Map(fresh, func(j row) int64 { return j.Sequence }), xslices.Map(fresh, func(j row) string { return j.Queue }),
				xslices.Map(fresh, func(j row) string { return j.Set }), xslices.Map(fresh, func(j row) string { return j.Name }),
				xslices.Map(fresh, func(j row) string { return j.User }),
				xslices.Map(fresh, func(j row) []byte { return w.keep(json.Marshal(append([]string{}, j.Groups...))) }),
				xslices.Map(fresh, func(j row) database.Time { return database.Time(j.SubmittedAt) }),
				xslices.Map(fresh, func(j row) []byte { return j.Spec }),
				xslices.Map(fresh, func(j row) []byte { return w.keep(publicSpec(j.Spec)) }))...)
	}
}

// publicSpec is nil if the spec has nothing that could hold a secret.
func publicSpec(encoded []byte) ([]byte, error) {
	var spec musterv1.JobSpec
	if err := proto.Unmarshal(encoded, &spec); err != nil || (len(spec.GetRun().GetEnv()) == 0 && spec.GetRun().GetPod() == nil) {
		return nil, err
	}
	spec.Run.Env, spec.Run.Pod = nil, nil
	return proto.Marshal(&spec)
}

func changeOf(j engine.JobRow) *musterv1.JobChange {
	s := j.Status
	attempts := s.GetAttempts()[max(0, len(s.GetAttempts())-1):]
	var number int32
	for _, a := range attempts {
		number = a.GetNumber()
	}
	return &musterv1.JobChange{Id: fleet.ChangeID(j.ID, s.GetState(), len(attempts), number), Revision: j.Revision, Kind: "state", Job: &musterv1.Job{
		Id: j.ID, Spec: &musterv1.JobSpec{Name: j.Name, Queue: j.Queue, JobSet: j.Set}, User: j.User, SubmittedAt: times.ToProto(j.SubmittedAt),
		Status: &musterv1.JobStatus{
			State: s.GetState(), Reason: s.GetReason(), Priority: s.GetPriority(), ExitCode: s.ExitCode, QueuedAt: s.GetQueuedAt(), NotBefore: s.GetNotBefore(),
			FinishedAt: s.GetFinishedAt(), Attempts: attempts, Failures: s.GetFailures(), Returns: s.GetReturns(), Ending: s.GetEnding(),
		},
	}}
}
