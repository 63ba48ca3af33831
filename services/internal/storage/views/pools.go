package views

import (
	"context"

	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
)

// Pools returns every pool, by name. Only node-state and api have the right.
func Pools(ctx context.Context, q database.Querier) (pools []*musterv1.Pool, err error) {
	var definition []byte
	columns := database.Columns{"definition": &definition}
	err = database.ForEach(ctx, q, columns, `SELECT {columns} FROM nodestate.v1_pools ORDER BY name`, nil, func() error {
		p := &musterv1.Pool{}
		pools = append(pools, p)
		// Unknown fields may come from a newer release.
		return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(definition, p)
	})
	return pools, err
}
