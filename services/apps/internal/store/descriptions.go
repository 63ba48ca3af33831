package store

import (
	"context"

	"google.golang.org/protobuf/types/known/structpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
)

func descriptions(ctx context.Context, q database.Querier, rest string, args ...any) ([]*musterv1.DescriptionState, error) {
	d := &musterv1.DescriptionState{Description: &musterv1.Description{Facts: &structpb.Struct{}}}
	return collect(ctx, q, d, []any{&d.Description.Name, message{d.GetDescription().GetFacts()}, &d.By, timestamp{&d.Time}},
		`SELECT name, facts, made_by, made_at FROM apps.descriptions `+rest, args...)
}

// Descriptions lists a backend's, or all, in order of name.
func Descriptions(ctx context.Context, q database.Querier, backend, after string, limit int) ([]*musterv1.DescriptionState, error) {
	return descriptions(ctx, q, `WHERE $1 IN ('', split_part(name, '/', 1)) AND name > $2 ORDER BY name LIMIT $3`, backend, after, limit)
}

// Description is nil if there is none.
func Description(ctx context.Context, q database.Querier, name string) (*musterv1.Description, error) {
	found, err := descriptions(ctx, q, `WHERE name = $1`, name)
	return append(found, nil)[0].GetDescription(), err
}

// Describe replaces a description, or deletes it if it has no facts.
func Describe(ctx context.Context, q database.Querier, d *musterv1.Description, by string) (err error) {
	if len(d.GetFacts().GetFields()) == 0 {
		_, err = q.Exec(ctx, `DELETE FROM apps.descriptions WHERE name = $1`, d.GetName())
		return err
	}
	_, err = q.Exec(ctx, `
		INSERT INTO apps.descriptions VALUES ($1, $2, $3, now())
		ON CONFLICT (name) DO UPDATE SET facts = $2, made_by = $3, made_at = now()`, d.GetName(), message{d.GetFacts()}, by)
	return err
}
