package server

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/conditions"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/nodestate/internal/rule"
	"example.com/muster/services/nodestate/internal/store"
)

// command runs a change to a backend in a transaction, and gives its error a status.
func (s *Server) command(ctx context.Context, backend string, change func(*outbox.Tx) error) error {
	if err := report.CheckName("backend", backend); err != nil {
		return service.Invalid(err)
	}
	switch err := s.Outbox.InTx(ctx, change); {
	case errors.Is(err, store.ErrUnknownBackend):
		return status.Errorf(codes.NotFound, "backend %q: %v; `muster backends` lists them", backend, err)
	case errors.Is(err, store.ErrNothingHeld), errors.Is(err, store.ErrNewerHeld), errors.Is(err, store.ErrNoneRefused):
		return status.Errorf(codes.FailedPrecondition, "backend %q: %v", backend, err)
	default:
		return service.Unavailable(err)
	}
}

// SetConditionRules stores rules for the gateways to pass on.
func (s *Server) SetConditionRules(ctx context.Context, req *musterv1.SetConditionRulesRequest) (*musterv1.SetConditionRulesResponse, error) {
	rules, err := conditions.Compile(req.GetRules())
	if err != nil {
		return nil, service.Invalid(err)
	}
	return &musterv1.SetConditionRulesResponse{Rules: rules.Patterns()}, s.command(ctx, req.GetBackend(), func(tx *outbox.Tx) error {
		return store.SetConditionRules(ctx, tx, req.GetBackend(), rules.Patterns())
	})
}

// ConfirmInventory applies the held inventory.
func (s *Server) ConfirmInventory(ctx context.Context, req *musterv1.ConfirmInventoryRequest) (*musterv1.ConfirmInventoryResponse, error) {
	if err := s.catchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	var seen time.Time
	if req.GetTime() != nil {
		seen = req.GetTime().AsTime()
	}
	var removed int
	err := s.command(ctx, req.GetBackend(), func(tx *outbox.Tx) (err error) {
		removed, err = store.ResolveHeld(ctx, tx, req.GetBackend(), seen, rule.Apply)
		return err
	})
	return &musterv1.ConfirmInventoryResponse{RemovedNodes: int32(removed)}, err
}

// DropInventory discards the held inventory.
func (s *Server) DropInventory(ctx context.Context, req *musterv1.DropInventoryRequest) (*musterv1.DropInventoryResponse, error) {
	return &musterv1.DropInventoryResponse{}, s.command(ctx, req.GetBackend(), func(tx *outbox.Tx) error {
		_, err := store.ResolveHeld(ctx, tx, req.GetBackend(), time.Time{}, rule.Drop)
		return err
	})
}

// AcceptCluster gives a backend's name to another cluster.
func (s *Server) AcceptCluster(ctx context.Context, req *musterv1.AcceptClusterRequest) (*musterv1.AcceptClusterResponse, error) {
	if uid := req.GetK8SUid(); uid != "" {
		if err := report.CheckName("k8s_uid", uid); err != nil {
			return nil, service.Invalid(err)
		}
	}
	resp := &musterv1.AcceptClusterResponse{}
	return resp, s.command(ctx, req.GetBackend(), func(tx *outbox.Tx) (err error) {
		resp.K8SUid, err = store.AcceptCluster(ctx, tx, req.GetBackend(), req.GetK8SUid())
		return err
	})
}

// RetireBackend removes a backend's nodes.
func (s *Server) RetireBackend(ctx context.Context, req *musterv1.RetireBackendRequest) (*musterv1.RetireBackendResponse, error) {
	if err := s.catchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	var removed int
	err := s.command(ctx, req.GetBackend(), func(tx *outbox.Tx) (err error) {
		removed, err = store.Retire(ctx, tx, req.GetBackend())
		return err
	})
	return &musterv1.RetireBackendResponse{RemovedNodes: int32(removed)}, err
}

// Republish starts restating every node.
func (s *Server) Republish(ctx context.Context, _ *musterv1.RepublishRequest) (*musterv1.RepublishResponse, error) {
	return &musterv1.RepublishResponse{}, service.Unavailable(owner.StartChore(ctx, s.Outbox.DB, s.Outbox.DB.Schema, owner.Republish))
}
