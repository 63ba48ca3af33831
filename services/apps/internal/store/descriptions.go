package store

import (
	"context"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
)

func descriptionColumns(d *musterv1.DescriptionState) database.Columns {
	d.Description = &musterv1.Description{}
	return database.Columns{
		"name":    &d.Description.Name,
		"facts":   into(&d.Description.Facts),
		"made_by": &d.By,
		"made_at": database.TimestampInto(&d.Time),
	}
}

// Descriptions lists those of a backend and its nodes, or all if backend is empty, in order of name.
func Descriptions(ctx context.Context, q database.Querier, backend, after string, limit int) ([]*musterv1.DescriptionState, error) {
	return database.All(ctx, q, descriptionColumns, `
		SELECT {columns} FROM apps.descriptions
		WHERE @backend IN ('', split_part(name, '/', 1)) AND name > @after
		ORDER BY name LIMIT @limit`,
		database.Args{"backend": backend, "after": after, "limit": limit})
}

// Description returns the description of a backend or a node, or nil.
func Description(ctx context.Context, q database.Querier, name string) (*musterv1.Description, error) {
	found, err := database.All(ctx, q, descriptionColumns, `SELECT {columns} FROM apps.descriptions WHERE name = $1`, name)
	return first(found).GetDescription(), err
}

// Describe replaces a description, or deletes it if it has no facts.
func Describe(ctx context.Context, q database.Querier, d *musterv1.Description, by string) error {
	if len(d.GetFacts().GetFields()) == 0 {
		_, err := q.Exec(ctx, `DELETE FROM apps.descriptions WHERE name = $1`, d.GetName())
		return err
	}
	_, err := q.Exec(ctx, `
		INSERT INTO apps.descriptions (name, facts, made_by, made_at) VALUES (@name, @facts, @by, now())
		ON CONFLICT (name) DO UPDATE SET facts = @facts, made_by = @by, made_at = now()`,
		database.Args{"name": d.GetName(), "facts": message{d.GetFacts()}, "by": by})
	return err
}
