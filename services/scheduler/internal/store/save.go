package store

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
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
		if _, err := f.countWrite(ctx, tx, "true"); err != nil {
			return err
		}
		var w writer
		if len(inbox) > 0 {
			w.batch.Queue(`DELETE FROM scheduler.inbox WHERE id = ANY ($1)`, inbox)
		}
		w.deletions(c)
		w.queues(c.Queues)
		w.nodes(c.Nodes)
		w.executors(c.Executors)
		for some := range slices.Chunk(c.Jobs, rowsPerStatement) {
			if err := publish(tx, some); err != nil {
				return err
			}
			w.jobs(some)
			if err := w.flush(ctx, tx); err != nil {
				return err
			}
		}
		return w.flush(ctx, tx)
	})
	if err == nil {
		f.writes++
	}
	return err
}

// A writer collects statements, to send them in one round trip.
type writer struct {
	encoder
	batch pgx.Batch
}

func (w *writer) flush(ctx context.Context, tx pgx.Tx) error {
	if w.err != nil || w.batch.Len() == 0 {
		return w.err
	}
	err := tx.SendBatch(ctx, &w.batch).Close()
	w.batch = pgx.Batch{}
	return err
}

// deletions come first, since what they delete may have been created again in the same turn.
func (w *writer) deletions(c engine.Changes) {
	for _, name := range c.DeletedQueues {
		w.batch.Queue(`DELETE FROM scheduler.queues WHERE name = $1`, name)
	}
	for _, key := range c.ForgottenNodes {
		w.batch.Queue(`DELETE FROM scheduler.nodes WHERE (backend, hostname) = ($1, $2)`, key.Backend, key.Hostname)
	}
	for _, x := range c.ForgottenExecutors {
		w.batch.Queue(`DELETE FROM scheduler.executors WHERE (backend, name) = ($1, $2)`, x.Backend, x.Name)
	}
}

// queues takes a statement for each, since a queue can be applied twice in one turn.
func (w *writer) queues(queues []engine.QueueRow) {
	for _, q := range queues {
		w.batch.Queue(`
			INSERT INTO scheduler.queues (name, uid, definition) VALUES (@name, @uid, @definition)
			ON CONFLICT (name) DO UPDATE SET uid = excluded.uid, definition = excluded.definition`,
			database.Args{"name": q.GetName(), "uid": q.UID, "definition": w.protoJSON(q.Queue)})
	}
}

func (w *writer) nodes(nodes []engine.NodeRow) {
	rows := database.RowsOf(nodes, func(row *database.Row, n engine.NodeRow) {
		row.Text("backend", n.Backend)
		row.Text("hostname", n.Hostname)
		row.BigInt("revision", n.Revision)
		row.Time("removed_at", n.RemovedAt)
		row.Time("reported_at", n.Reported.Time)
		row.Time("received_at", n.Reported.Received)
		row.JSONB("others", w.json(n.Others))
		row.Bytes("state", w.proto(n.State))
		row.Bytes("faults", w.proto(n.Faults))
	})
	rows.Queue(&w.batch, `
		INSERT INTO scheduler.nodes AS n {values}
		ON CONFLICT (backend, hostname) DO UPDATE
		SET {update except backend, hostname, state, faults},
			state = coalesce(excluded.state, n.state), faults = coalesce(excluded.faults, n.faults)`)
}

func (w *writer) executors(executors []engine.ExecutorRow) {
	rows := database.RowsOf(executors, func(row *database.Row, x engine.ExecutorRow) {
		row.Text("backend", x.Backend)
		row.Text("name", x.Name)
		row.Text("hostname", x.Hostname)
		row.Text("runs", x.Runs)
		row.Bool("drained", x.Drained)
		row.Bool("lost", x.Lost)
	})
	rows.Queue(&w.batch, `
		INSERT INTO scheduler.executors {values} ON CONFLICT (backend, name) DO UPDATE SET {update except backend, name}`)
}

func (w *writer) jobs(rows []engine.JobRow) {
	var added, updated []engine.JobRow
	for _, j := range rows {
		if j.New {
			added = append(added, j)
		} else {
			updated = append(updated, j)
		}
	}
	database.RowsOf(updated, w.jobStatus).Queue(&w.batch, `
		UPDATE scheduler.jobs j SET state = k.state, finished_at = k.finished_at, revision = k.revision, status = k.status
		FROM {rows} k WHERE j.id = k.id`)
	database.RowsOf(added, w.newJob).Queue(&w.batch, `INSERT INTO scheduler.jobs {values}`)
}

// jobStatus fills in a job's id and the columns that can change.
func (w *writer) jobStatus(row *database.Row, j engine.JobRow) {
	row.Text("id", j.ID)
	row.Text("state", j.Status.GetState())
	row.Time("finished_at", times.FromProto(j.Status.GetFinishedAt()))
	row.BigInt("revision", j.Revision)
	row.Bytes("status", w.proto(j.Status))
}

func (w *writer) newJob(row *database.Row, j engine.JobRow) {
	w.jobStatus(row, j)
	row.BigInt("sequence", j.Sequence)
	row.Text("queue", j.Queue)
	row.BigInt("queue_uid", j.QueueUID)
	row.Text("job_set", j.Set)
	row.Text("name", j.Name)
	row.Text("submitted_by", j.User)
	row.JSONB("groups", w.json(append([]string{}, j.Groups...))) // No groups are [], not null.
	row.Time("submitted_at", j.SubmittedAt)
	row.Bytes("spec", j.Spec)
	row.Bytes("public_spec", w.keep(publicSpec(j.Spec)))
}

// publicSpec is a spec without the fields that could hold secrets. It is nil if the spec has none of them.
func publicSpec(encoded []byte) ([]byte, error) {
	var spec musterv1.JobSpec
	if err := proto.Unmarshal(encoded, &spec); err != nil {
		return nil, err
	}
	public := jobs.WithoutSecrets(spec.GetRun())
	if proto.Size(public) == proto.Size(spec.GetRun()) {
		return nil, nil
	}
	spec.Run = public
	return proto.Marshal(&spec)
}

// publish puts the jobs that have a new state or attempt on job-changes.
func publish(tx *outbox.Tx, rows []engine.JobRow) error {
	for _, j := range rows {
		if !j.StateChanged {
			continue
		}
		if err := tx.Publish(registry.JobChangesTopic, j.ID, changeOf(j)); err != nil {
			return err
		}
	}
	return nil
}

// changeOf keeps the record small: it has only the job's names, and its last attempt.
func changeOf(j engine.JobRow) *musterv1.JobChange {
	s := j.Status
	attempts := s.GetAttempts()
	var number int32
	if len(attempts) > 0 {
		attempts = attempts[len(attempts)-1:]
		number = attempts[0].GetNumber()
	}
	status := &musterv1.JobStatus{
		State:      s.GetState(),
		Reason:     s.GetReason(),
		Priority:   s.GetPriority(),
		ExitCode:   s.ExitCode,
		QueuedAt:   s.GetQueuedAt(),
		NotBefore:  s.GetNotBefore(),
		FinishedAt: s.GetFinishedAt(),
		Attempts:   attempts,
		Failures:   s.GetFailures(),
		Returns:    s.GetReturns(),
		Ending:     s.GetEnding(),
	}
	return &musterv1.JobChange{
		Id:       fleet.ChangeID(j.ID, s.GetState(), len(attempts), number),
		Revision: j.Revision,
		Kind:     string(fleet.StateChanged),
		Job: &musterv1.Job{
			Id:          j.ID,
			Spec:        &musterv1.JobSpec{Name: j.Name, Queue: j.Queue, JobSet: j.Set},
			User:        j.User,
			SubmittedAt: times.ToProto(j.SubmittedAt),
			Status:      status,
		},
	}
}
