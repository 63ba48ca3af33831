// Package pools keeps the definitions of pools. Which nodes are in a pool is not stored: the view
// nodestate.v1_node_pools matches each node against the table platforms, which is written here.
package pools

import (
	"context"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/nodestate/internal/pools/rule"
)

// deletePool deletes the pool's platforms too.
const deletePool = `DELETE FROM nodestate.pools WHERE name = $1`

// A Server handles the RPCs about pools.
type Server struct{ DB *database.DB }

// ListPools is for the scheduler, which may not read the view.
func (s *Server) ListPools(ctx context.Context, _ *musterv1.ListPoolsRequest) (*musterv1.ListPoolsResponse, error) {
	pools, err := views.Pools(ctx, s.DB)
	return &musterv1.ListPoolsResponse{Pools: pools}, service.Unavailable(err)
}

// DeletePool deletes a pool, which does nothing to its nodes.
func (s *Server) DeletePool(ctx context.Context, req *musterv1.DeletePoolRequest) (*musterv1.DeletePoolResponse, error) {
	deleted, err := s.DB.Exec(ctx, deletePool, safetext.Clean(req.GetName()))
	if err != nil {
		return nil, service.Unavailable(err)
	}
	if deleted.RowsAffected() == 0 {
		return nil, status.Errorf(codes.NotFound, "no pool is named %.70q; `muster pools` lists them", req.GetName())
	}
	return &musterv1.DeletePoolResponse{}, nil
}

// ApplyPools creates, replaces and prunes pools in one transaction.
func (s *Server) ApplyPools(ctx context.Context, req *musterv1.ApplyPoolsRequest) (*musterv1.ApplyPoolsResponse, error) {
	if err := rule.Check(req.GetPools()); err != nil {
		return nil, service.Invalid(err)
	}
	var changes []*musterv1.PoolChange
	err := s.DB.InTx(ctx, func(tx pgx.Tx) error {
		// Writers take turns, so the changes that are reported are the ones that were made. Readers do not wait.
		if _, err := tx.Exec(ctx, `LOCK nodestate.pools IN SHARE ROW EXCLUSIVE MODE`); err != nil {
			return err
		}
		stored, err := views.Pools(ctx, tx)
		if err != nil {
			return err
		}
		changes, err = rule.Plan(stored, req.GetPools(), req.GetPrune())
		if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		if req.GetDryRun() {
			return nil
		}
		return save(ctx, tx, changes, auth.CallerOf(ctx).Name)
	})
	return &musterv1.ApplyPoolsResponse{Changes: changes}, service.Unavailable(err)
}

func save(ctx context.Context, tx pgx.Tx, changes []*musterv1.PoolChange, by string) error {
	var statements pgx.Batch
	for _, change := range changes {
		if change.GetAction() == fleet.ActionUnchanged {
			continue
		}
		statements.Queue(deletePool, change.GetName())
		if change.GetAction() == fleet.ActionDeleted {
			continue
		}
		if err := queueInsert(&statements, change.GetAfter(), by); err != nil {
			return err
		}
	}
	return tx.SendBatch(ctx, &statements).Close()
}

func queueInsert(statements *pgx.Batch, p *musterv1.Pool, by string) error {
	definition, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(p)
	if err != nil {
		return err
	}
	database.OneRow(func(row *database.Row) {
		row.Text("name", p.GetName())
		row.JSONB("definition", definition)
		row.Text("updated_by", by)
	}).Queue(statements, `INSERT INTO nodestate.pools {values}`)

	for _, platform := range pool.Platforms(p) {
		selector, err := pool.ParseSelector(platform.GetSelector())
		if err != nil {
			return err
		}
		statements.Queue(`
			INSERT INTO nodestate.platforms (pool, name, backends, selector, untolerated)
			VALUES (@pool, @name, nullif(@backends::text[], '{}'), @selector::text::jsonpath, @untolerated::text::jsonpath)`,
			database.Args{
				"pool":        p.GetName(),
				"name":        platform.GetName(),
				"backends":    p.GetBackends(),
				"selector":    views.SelectorPath("$.labels", selector),
				"untolerated": views.ExcludingPath("$.taints", platform.GetTolerations()),
			})
	}
	return nil
}
