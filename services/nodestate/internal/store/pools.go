package store

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
)

// ErrTooManyPools refuses a change that would pass the limit.
var ErrTooManyPools = fmt.Errorf("there can be at most %d pools", pool.MaxPools)

// ApplyPools makes the listed pools, which must have passed pool.Check, what the request says.
func ApplyPools(ctx context.Context, tx *outbox.Tx, req *musterv1.ApplyPoolsRequest, by string) (changes []*musterv1.PoolChange, err error) {
	// Writers take turns, so the changes that are reported are the ones that were made. Readers go on.
	if _, err := tx.Exec(ctx, `LOCK nodestate.pools IN SHARE ROW EXCLUSIVE MODE`); err != nil {
		return nil, err
	}
	stored, err := views.Pools(ctx, tx)
	if err != nil {
		return nil, err
	}
	unlisted := map[string]*musterv1.Pool{}
	for _, p := range stored {
		unlisted[p.GetName()] = p
	}
	var statements pgx.Batch
	for _, p := range req.GetPools() {
		change := &musterv1.PoolChange{Name: p.GetName(), Action: "changed", Before: unlisted[p.GetName()], After: p}
		changes = append(changes, change)
		delete(unlisted, p.GetName())
		if proto.Equal(change.GetBefore(), p) {
			change.Action = "unchanged"
			continue
		}
		if change.GetBefore() == nil {
			change.Action = "created"
		}
		if err := queuePool(&statements, p, by); err != nil {
			return nil, err
		}
	}
	if req.GetPrune() {
		for _, name := range slices.Sorted(maps.Keys(unlisted)) {
			changes = append(changes, &musterv1.PoolChange{Name: name, Action: "deleted", Before: unlisted[name]})
			statements.Queue(deletePool, name)
		}
		clear(unlisted)
	}
	if len(req.GetPools())+len(unlisted) > pool.MaxPools {
		return nil, ErrTooManyPools
	}
	if req.GetDryRun() {
		return changes, nil
	}
	return changes, tx.SendBatch(ctx, &statements).Close()
}

const deletePool = `DELETE FROM nodestate.pools WHERE name = $1`

func queuePool(statements *pgx.Batch, p *musterv1.Pool, by string) error {
	definition, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(p)
	if err != nil {
		return err
	}
	statements.Queue(deletePool, p.GetName())
	statements.Queue(`INSERT INTO nodestate.pools (name, definition, updated_by) VALUES ($1, $2::text::jsonb, $3)`, p.GetName(), string(definition), by)
	for _, platform := range pool.Platforms(p) {
		selector, err := pool.ParseSelector(platform.GetSelector())
		if err != nil {
			return err
		}
		statements.Queue(`
			INSERT INTO nodestate.platforms (pool, name, backends, selector, untolerated)
			VALUES ($1, $2, nullif($3::text[], '{}'), $4::text::jsonpath, $5::text::jsonpath)`,
			p.GetName(), platform.GetName(), p.GetBackends(),
			views.SelectorPath("$.labels", selector), views.ExcludingPath("$.taints", platform.GetTolerations()))
	}
	return nil
}

// DeletePool deletes a pool, and says whether there was one.
func DeletePool(ctx context.Context, q database.Querier, name string) (found bool, err error) {
	deleted, err := q.Exec(ctx, deletePool, name)
	return deleted.RowsAffected() > 0, err
}
