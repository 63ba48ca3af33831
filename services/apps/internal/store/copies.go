package store

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/converge"
	"example.com/muster/services/internal/storage/database"
)

func (a *Locked) loadCopies(ctx context.Context, q database.Querier) error {
	var c converge.Copy
	columns := database.Columns{
		"name":          &c.Name,
		"job_id":        &c.JobID,
		"component":     &c.Component,
		"node":          &c.Node,
		"template":      &c.Template,
		"version":       &c.Version,
		"wanted":        &c.Wanted,
		"leaving":       &c.Leaving,
		"replaces":      &c.Replaces,
		"since":         database.TimeInto(&c.Since),
		"proven":        &c.Proven,
		"job":           &c.Job,
		"attempt":       &c.Attempt,
		"failures":      &c.Failures,
		"running_since": database.TimeInto(&c.RunningSince),
		"actual":        &c.Actual,
		"reason":        &c.Reason,
	}
	a.loaded.copies = map[string]converge.Copy{}
	const sql = `SELECT {columns} FROM apps.copies WHERE application = @application ORDER BY node, name`
	return database.ForEach(ctx, q, columns, sql, database.Args{"application": a.Name}, func() error {
		a.loaded.copies[c.Name] = c
		a.Copies = append(a.Copies, new(c))
		return nil
	})
}

func (a *Locked) copyRow(row *database.Row, c *converge.Copy) {
	row.Text("application", a.Name)
	row.Text("name", c.Name)
	row.Text("job_id", c.JobID)
	row.Text("component", c.Component)
	row.Text("node", c.Node)
	row.Text("template", c.Template)
	row.Int("version", c.Version)
	row.Bool("wanted", c.Wanted)
	row.Bool("leaving", c.Leaving)
	row.Bool("replaces", c.Replaces)
	row.Time("since", c.Since)
	row.Bool("proven", c.Proven)
	row.Text("job", c.Job)
	row.Int("attempt", c.Attempt)
	row.Int("failures", c.Failures)
	row.TimeNotNull("running_since", c.RunningSince)
	row.Text("actual", c.Actual)
	row.Text("reason", c.Reason)
}

// queueCopies deletes the copies that have changed or gone, and inserts those that have changed or are new.
func (a *Locked) queueCopies(batch *pgx.Batch) {
	var written []*converge.Copy
	stale := maps.Clone(a.loaded.copies)
	for _, c := range a.Copies {
		if *c == a.loaded.copies[c.Name] {
			delete(stale, c.Name)
		} else {
			written = append(written, c)
		}
	}
	keys := database.RowsOf(slices.Collect(maps.Values(stale)), func(row *database.Row, c converge.Copy) {
		row.Text("node", c.Node)
		row.Text("name", c.Name)
	})
	keys.With(database.Args{"application": a.Name}).Queue(batch, `
		DELETE FROM apps.copies WHERE application = @application AND (node, name) IN (SELECT node, name FROM {rows} stale)`)
	database.RowsOf(written, a.copyRow).Queue(batch, `INSERT INTO apps.copies {values}`)
}

func (a *Locked) loadTemplates(ctx context.Context, q database.Querier) error {
	var (
		digest string
		job    musterv1.JobSpec
	)
	columns := database.Columns{"digest": &digest, "job": message{&job}}
	a.loaded.templates = map[string]*musterv1.JobSpec{}
	const sql = `SELECT {columns} FROM apps.templates WHERE application = @application`
	err := database.ForEach(ctx, q, columns, sql, database.Args{"application": a.Name}, func() error {
		a.loaded.templates[digest] = proto.CloneOf(&job)
		return nil
	})
	a.Templates = maps.Clone(a.loaded.templates)
	return err
}

// queueTemplates keeps a template for just as long as some copy is made from it.
func (a *Locked) queueTemplates(batch *pgx.Batch) {
	used := map[string]bool{}
	for _, c := range a.Copies {
		used[c.Template] = true
	}
	for digest, job := range a.Templates {
		stored := a.loaded.templates[digest] != nil
		switch {
		case used[digest] && !stored:
			batch.Queue(`INSERT INTO apps.templates (application, digest, job) VALUES (@application, @digest, @job)`,
				database.Args{"application": a.Name, "digest": digest, "job": message{job}})
		case stored && !used[digest]:
			batch.Queue(`DELETE FROM apps.templates WHERE application = $1 AND digest = $2`, a.Name, digest)
		}
	}
}
