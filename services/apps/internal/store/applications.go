package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/converge"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// kept is how many of an application's versions and plans are.
const kept = 20

// An Author is whoever last changed an application.
type Author struct {
	Name   string    `json:"name"`
	Role   auth.Role `json:"role"`
	Groups []string  `json:"groups"`
}

// A Held application is locked until its transaction ends.
type Held struct {
	converge.App
	Name   string
	Author Author
	State  *musterv1.ApplicationState
	// Unseen is how long ago it last took a step.
	Unseen time.Duration

	revision  int64
	state     *musterv1.ApplicationState
	copies    map[string]converge.Copy
	templates map[string]*musterv1.JobSpec
}

// Reserve makes the row of an application that may be new, so that it can be locked. Its version is 0.
func Reserve(ctx context.Context, tx *outbox.Tx, name string) error {
	_, err := tx.Exec(ctx, `INSERT INTO apps.applications (name) VALUES ($1) ON CONFLICT DO NOTHING`, name)
	return err
}

// Hold returns nil if there is no such application.
func Hold(ctx context.Context, tx *outbox.Tx, name string) (*Held, error) {
	return hold(ctx, tx, `name = $1 FOR UPDATE`, name)
}

// HoldDue returns the application that has waited longest for a step, or nil.
func HoldDue(ctx context.Context, tx *outbox.Tx) (*Held, error) {
	return hold(ctx, tx, `due_at <= now() ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED`)
}

func hold(ctx context.Context, tx *outbox.Tx, condition string, args ...any) (*Held, error) {
	h := &Held{state: &musterv1.ApplicationState{}, copies: map[string]converge.Copy{}, templates: map[string]*musterv1.JobSpec{}}
	h.Spec = &musterv1.Application{}
	err := tx.QueryRow(ctx, `SELECT name, version, deleting, spec, state, revision, author, now() - passed_at FROM apps.applications WHERE `+condition, args...).
		Scan(&h.Name, &h.Version, &h.Deleting, message{h.Spec}, message{h.state}, &h.revision, &h.Author, &h.Unseen)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	h.State = proto.CloneOf(h.state)
	copies, err := database.Collect[converge.Copy](ctx, tx, `SELECT `+copyColumns+` FROM apps.copies WHERE application = $1 ORDER BY node, name`, h.Name)
	for i, c := range copies {
		h.Copies, h.copies[c.Name] = append(h.Copies, &copies[i]), c
	}
	var (
		digest string
		job    musterv1.JobSpec
		plan   = converge.Plan{PlanState: &musterv1.PlanState{}, Before: &musterv1.Application{}}
		name   = []any{h.Name}
	)
	err = cmp.Or(err,
		database.Each(ctx, tx, `SELECT digest, job FROM apps.templates WHERE application = $1`, name, []any{&digest, message{&job}}, func() error {
			h.templates[digest] = proto.CloneOf(&job)
			return nil
		}),
		database.Each(ctx, tx, `SELECT state, before FROM apps.plans WHERE application = $1 AND running`, name, []any{message{plan.PlanState}, message{plan.Before}}, func() error {
			h.Plan = &plan
			return nil
		}))
	h.Templates = maps.Clone(h.templates)
	return h, err
}

const copyColumns = `name, job_id, component, node, template, version, wanted, leaving, replaces, since, proven, job, attempt, failures, running_since, actual, reason`

// Save writes what has changed, and publishes it. The application's next step is due after rest.
func (h *Held) Save(ctx context.Context, tx *outbox.Tx, rest time.Duration) error {
	var batch pgx.Batch
	h.queueCopies(&batch)
	for _, e := range h.Edits {
		batch.Queue(`INSERT INTO apps.versions VALUES ($1, $2, $3, $4, $5, $6)`, h.Name, e.GetVersion(), e.GetTime().AsTime(), e.GetBy(), e.GetCause(), message{e.Spec})
		batch.Queue(`UPDATE apps.applications SET spec = $2 WHERE name = $1`, h.Name, message{e.Spec})
		batch.Queue(`DELETE FROM apps.versions WHERE application = $1 AND version <= $2`, h.Name, e.GetVersion()-kept)
	}
	if p := h.Plan; p != nil {
		batch.Queue(`
			INSERT INTO apps.plans VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (application, name) DO UPDATE SET running = excluded.running, state = excluded.state WHERE plans.state <> excluded.state`,
			h.Name, p.GetPlan().GetName(), p.GetPlan().GetVersion(), p.GetState() == jobs.Running, message{p.PlanState}, message{p.Before})
		batch.Queue(`
			DELETE FROM apps.plans WHERE application = $1
			AND name IN (SELECT name FROM apps.plans WHERE application = $1 ORDER BY version DESC OFFSET $2)`, h.Name, kept)
	}
	gone := h.Deleting && len(h.Copies) == 0
	if err := h.announce(tx, &batch, gone); err != nil {
		return err
	}
	batch.Queue(`UPDATE apps.applications SET version = $2, deleting = $3, author = $4, passed_at = now(), due_at = clock_timestamp() + $5 WHERE name = $1`,
		h.Name, h.Version, h.Deleting, h.Author, rest)
	if gone {
		batch.Queue(`DELETE FROM apps.applications WHERE name = $1`, h.Name)
	}
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	return h.publishDesired(ctx, tx)
}

func (h *Held) queueCopies(batch *pgx.Batch) {
	var (
		written []*converge.Copy
		stale   = maps.Clone(h.copies)
		used    = map[string]bool{}
	)
	for _, c := range h.Copies {
		if used[c.Template] = true; *c == h.copies[c.Name] {
			delete(stale, c.Name)
		} else {
			written = append(written, c)
		}
	}
	if len(stale) > 0 {
		rows := slices.Collect(maps.Values(stale))
		batch.Queue(`DELETE FROM apps.copies WHERE application = $1 AND (node, name) IN (SELECT * FROM unnest($2::text[], $3::text[]))`, h.Name,
			xslices.Map(rows, func(c converge.Copy) string { return c.Node }), xslices.Map(rows, func(c converge.Copy) string { return c.Name }))
	}
	if len(written) > 0 {
		batch.Queue(`INSERT INTO apps.copies SELECT $1, `+copyColumns+` FROM json_populate_recordset(NULL::apps.copies, $2)`, h.Name, written)
	}
	for digest, job := range h.Templates {
		if stored := h.templates[digest] != nil; used[digest] && !stored {
			batch.Queue(`INSERT INTO apps.templates VALUES ($1, $2, $3)`, h.Name, digest, message{job})
		} else if stored && !used[digest] {
			batch.Queue(`DELETE FROM apps.templates WHERE application = $1 AND digest = $2`, h.Name, digest)
		}
	}
}

func (h *Held) announce(tx *outbox.Tx, batch *pgx.Batch, gone bool) error {
	h.State.Version, h.State.Application = h.Version, proto.CloneOf(h.Spec)
	for _, c := range h.State.GetApplication().GetComponents() {
		c.Run = WithoutSecrets(c.GetRun())
	}
	change := &musterv1.ApplicationChange{Revision: fleet.NextRevision(h.revision), State: h.State}
	switch {
	case gone:
		change.Kind = "removed"
	case h.state.GetVersion() == 0:
		change.Kind = "added"
	case h.state.GetVersion() != h.Version:
		change.Kind = "changed"
	case !proto.Equal(h.state, h.State):
		change.Kind = "status"
	default:
		return nil
	}
	change.Id = fleet.ChangeID(h.Name, change.GetRevision())
	batch.Queue(`UPDATE apps.applications SET state = $2, revision = $3 WHERE name = $1`, h.Name, message{h.State}, change.GetRevision())
	return tx.Publish(registry.AppChangesTopic, h.Name, change)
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
