package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/converge"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// kept is how many versions, and how many plans, are kept of each application.
const kept = 20

// An Author is whoever last changed an application. Its jobs are submitted with the author's rights.
type Author struct {
	Name   string    `json:"name"`
	Role   auth.Role `json:"role"`
	Groups []string  `json:"groups"`
}

// A Locked application cannot be changed by any other transaction.
type Locked struct {
	converge.App
	Name   string
	Author Author
	// Queue is that of the newest version.
	Queue Queue
	State *musterv1.ApplicationState
	// SinceSaved is how long ago the application was last saved, which every step does.
	SinceSaved time.Duration

	// loaded is what the tables held when the lock was taken.
	loaded struct {
		revision  int64
		queue     Queue
		state     *musterv1.ApplicationState
		copies    map[string]converge.Copy
		templates map[string]*musterv1.JobSpec
	}
}

// Reserve makes the row of an application that may be new, so that it can be locked. Its version is 0.
func Reserve(ctx context.Context, tx *outbox.Tx, name string) error {
	_, err := tx.Exec(ctx, `INSERT INTO apps.applications (name) VALUES ($1) ON CONFLICT DO NOTHING`, name)
	return err
}

// Lock loads an application and locks it. It returns nil if there is none of that name.
func Lock(ctx context.Context, tx *outbox.Tx, name string) (*Locked, error) {
	return lock(ctx, tx, `name = $1 FOR UPDATE`, name)
}

// StepsDue is when LockDue next finds an application.
var StepsDue = owner.Due{SQL: `SELECT min(due_at) FROM apps.applications`}

// LockDue is Lock for the application that has waited longest for a step, of those that no other
// transaction has locked. It returns nil if none is due.
func LockDue(ctx context.Context, tx *outbox.Tx) (*Locked, error) {
	return lock(ctx, tx, `due_at <= now() ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED`)
}

func lock(ctx context.Context, tx *outbox.Tx, condition string, args ...any) (*Locked, error) {
	a := &Locked{}
	columns := database.Columns{
		"name":              &a.Name,
		"version":           &a.Version,
		"deleting":          &a.Deleting,
		"spec":              into(&a.Spec),
		"state":             into(&a.loaded.state),
		"revision":          &a.loaded.revision,
		"author":            &a.Author,
		"now() - passed_at": &a.SinceSaved,
	}
	err := database.One(ctx, tx, columns, `SELECT {columns} FROM apps.applications WHERE `+condition, args...)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	a.State = proto.CloneOf(a.loaded.state)
	return a, cmp.Or(a.loadQueue(ctx, tx), a.loadCopies(ctx, tx), a.loadTemplates(ctx, tx), a.loadPlan(ctx, tx))
}

func (a *Locked) loadQueue(ctx context.Context, q database.Querier) error {
	if a.Version == 0 {
		return nil
	}
	err := q.QueryRow(ctx, `SELECT queue FROM apps.versions WHERE application = $1 AND version = $2`, a.Name, a.Version).Scan(&a.Queue)
	a.loaded.queue = a.Queue
	return err
}

func (a *Locked) loadPlan(ctx context.Context, q database.Querier) error {
	columnsOf := func(p *converge.Plan) database.Columns {
		return database.Columns{"state": into(&p.PlanState), "before": into(&p.Before)}
	}
	running, err := database.All(ctx, q, columnsOf, `SELECT {columns} FROM apps.plans WHERE application = $1 AND running`, a.Name)
	a.Plan = first(running)
	return err
}

// Save writes what has changed, and publishes it. The application's next step is due after the delay.
// An application that is being deleted goes when its last copy has.
func (a *Locked) Save(ctx context.Context, tx *outbox.Tx, delay time.Duration) error {
	var batch pgx.Batch
	a.queueCopies(&batch)
	a.queueTemplates(&batch)
	a.queueVersions(&batch)
	a.queuePlan(&batch)
	gone := a.Deleting && len(a.Copies) == 0
	if err := a.publishState(tx, &batch, gone); err != nil {
		return err
	}
	batch.Queue(`
		UPDATE apps.applications
		SET version = @version, deleting = @deleting, author = @author, queue = @queue,
			passed_at = now(), due_at = clock_timestamp() + @delay
		WHERE name = @name`,
		database.Args{
			"name": a.Name, "version": a.Version, "deleting": a.Deleting, "author": a.Author, "queue": converge.QueueOf(a.Spec), "delay": delay,
		})
	if gone {
		batch.Queue(`DELETE FROM apps.applications WHERE name = $1`, a.Name)
	}
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	return a.publishDesired(ctx, tx)
}

func (a *Locked) queueVersions(batch *pgx.Batch) {
	if len(a.Edits) == 0 && a.Queue != a.loaded.queue {
		batch.Queue(`UPDATE apps.versions SET queue = $3 WHERE application = $1 AND version = $2`, a.Name, a.Version, a.Queue)
	}
	for _, e := range a.Edits {
		row := database.Args{
			"application": a.Name,
			"version":     e.GetVersion(),
			"made_at":     e.GetTime().AsTime(),
			"made_by":     e.GetBy(),
			"cause":       e.GetCause(),
			"spec":        message{e.Spec},
			"queue":       a.Queue,
		}
		batch.Queue(`
			INSERT INTO apps.versions (application, version, made_at, made_by, cause, spec, queue)
			VALUES (@application, @version, @made_at, @made_by, @cause, @spec, @queue)`, row)
		batch.Queue(`UPDATE apps.applications SET spec = $2 WHERE name = $1`, a.Name, message{e.Spec})
		batch.Queue(`DELETE FROM apps.versions WHERE application = $1 AND version <= $2`, a.Name, e.GetVersion()-kept)
	}
}

func (a *Locked) queuePlan(batch *pgx.Batch) {
	p := a.Plan
	if p == nil {
		return
	}
	row := database.Args{
		"application": a.Name,
		"name":        p.GetPlan().GetName(),
		"version":     p.GetPlan().GetVersion(),
		"running":     p.GetState() == jobs.Running,
		"state":       message{p.PlanState},
		"before":      message{p.Before},
	}
	batch.Queue(`
		INSERT INTO apps.plans (application, name, version, running, state, before)
		VALUES (@application, @name, @version, @running, @state, @before)
		ON CONFLICT (application, name) DO UPDATE SET running = excluded.running, state = excluded.state
		WHERE plans.state <> excluded.state`, row)
	batch.Queue(`
		DELETE FROM apps.plans WHERE application = @application
		AND name IN (SELECT name FROM apps.plans WHERE application = @application ORDER BY version DESC OFFSET @kept)`,
		database.Args{"application": a.Name, "kept": kept})
}

// publishState stores the application's state and puts it on app-changes, unless it is as it was.
func (a *Locked) publishState(tx *outbox.Tx, batch *pgx.Batch, gone bool) error {
	a.State.Version = a.Version
	a.State.Application = proto.CloneOf(a.Spec)
	for _, c := range a.State.GetApplication().GetComponents() {
		c.Run = jobs.WithoutSecrets(c.GetRun())
	}
	var kind fleet.ChangeKind
	switch before := a.loaded.state; {
	case gone:
		kind = fleet.Removed
	case before.GetVersion() == 0:
		kind = fleet.Added
	case before.GetVersion() != a.Version:
		kind = fleet.Changed
	case !proto.Equal(before, a.State):
		kind = fleet.StatusChanged
	default:
		return nil
	}
	revision := fleet.NextRevision(a.loaded.revision)
	batch.Queue(`UPDATE apps.applications SET state = @state, revision = @revision WHERE name = @name`,
		database.Args{"name": a.Name, "state": message{a.State}, "revision": revision})
	return tx.Publish(registry.AppChangesTopic, a.Name, &musterv1.ApplicationChange{
		Id:       fleet.ChangeID(a.Name, revision),
		Revision: revision,
		Kind:     string(kind),
		State:    a.State,
	})
}

// Postpone keeps an application whose step has failed from holding up the others.
func Postpone(ctx context.Context, q database.Querier, name string, by time.Duration) error {
	_, err := q.Exec(ctx, `UPDATE apps.applications SET due_at = now() + $2 WHERE name = $1`, name, by)
	return err
}

// Count is the number of applications.
func Count(ctx context.Context, q database.Querier) (n int, err error) {
	err = q.QueryRow(ctx, `SELECT count(*) FROM apps.applications`).Scan(&n)
	return n, err
}
