package server

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/server/watch"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/nodestate/internal/rule"
	"example.com/muster/services/nodestate/internal/store"
)

const maxReasonBytes = 1024

// ListPools is for the scheduler, which may not read the view.
func (s *Server) ListPools(ctx context.Context, _ *musterv1.ListPoolsRequest) (*musterv1.ListPoolsResponse, error) {
	pools, err := views.Pools(ctx, s.Outbox.DB)
	return &musterv1.ListPoolsResponse{Pools: pools}, service.Unavailable(err)
}

// ApplyPools creates, replaces and prunes pools in one transaction.
func (s *Server) ApplyPools(ctx context.Context, req *musterv1.ApplyPoolsRequest) (*musterv1.ApplyPoolsResponse, error) {
	if len(req.GetPools()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "no pools are listed; the last one can only be deleted by name")
	}
	seen := map[string]bool{}
	for _, p := range req.GetPools() {
		if err := pool.Check(p); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "pool %.70q: %v", p.GetName(), err)
		}
		if seen[p.GetName()] {
			return nil, status.Errorf(codes.InvalidArgument, "pool %q is listed twice", p.GetName())
		}
		seen[p.GetName()] = true
	}
	resp := &musterv1.ApplyPoolsResponse{}
	err := s.Outbox.InTx(ctx, func(tx *outbox.Tx) (err error) {
		resp.Changes, err = store.ApplyPools(ctx, tx, req, auth.CallerOf(ctx).Name)
		return err
	})
	if errors.Is(err, store.ErrTooManyPools) {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return resp, service.Unavailable(err)
}

// DeletePool deletes a pool, which does nothing to its nodes.
func (s *Server) DeletePool(ctx context.Context, req *musterv1.DeletePoolRequest) (*musterv1.DeletePoolResponse, error) {
	found, err := store.DeletePool(ctx, s.Outbox.DB, safetext.Clean(req.GetName()))
	if err == nil && !found {
		return nil, status.Errorf(codes.NotFound, "no pool is named %.70q; `muster pools` lists them", req.GetName())
	}
	return &musterv1.DeletePoolResponse{}, service.Unavailable(err)
}

type cordonRequest interface {
	GetBackend() string
	GetHostname() string
	GetReason() string
}

// decide runs a cordon, drain or uncordon.
func (s *Server) decide(ctx context.Context, req cordonRequest, d rule.Decision) (outcome store.CordonOutcome, err error) {
	if err := report.CheckName("hostname", req.GetHostname()); err != nil {
		return outcome, service.Invalid(err)
	}
	d.By, d.Reason = safetext.Clean(auth.CallerOf(ctx).Name), strings.TrimSpace(safetext.Clean(req.GetReason()))
	switch {
	case len(d.Reason) > maxReasonBytes:
		return outcome, status.Errorf(codes.InvalidArgument, "reason may have at most %d bytes", maxReasonBytes)
	case d.Reason == "" && !d.Lift:
		return outcome, status.Error(codes.InvalidArgument, "reason is required, so that others know why and when the node can return")
	}
	key := fleet.NodeKey{Backend: req.GetBackend(), Hostname: req.GetHostname()}
	err = s.command(ctx, key.Backend, func(tx *outbox.Tx) (err error) {
		outcome, err = store.Decide(ctx, tx, key, d)
		return err
	})
	if err == nil && !outcome.Known {
		err = status.Errorf(codes.NotFound, "backend %q has no node %q; `muster nodes` lists them", key.Backend, key.Hostname)
	}
	return outcome, err
}

// CordonNode cordons or drains a node.
func (s *Server) CordonNode(ctx context.Context, req *musterv1.CordonNodeRequest) (*musterv1.CordonNodeResponse, error) {
	outcome, err := s.decide(ctx, req, rule.Decision{Cordon: rule.Cordon{Drain: req.GetDrain()}, KeepExisting: req.GetKeepExisting()})
	return &musterv1.CordonNodeResponse{Cordon: outcome.Cordon, Changed: outcome.Changed, Enforced: outcome.Enforced}, err
}

// UncordonNode ends a cordon or a drain.
func (s *Server) UncordonNode(ctx context.Context, req *musterv1.UncordonNodeRequest) (*musterv1.UncordonNodeResponse, error) {
	outcome, err := s.decide(ctx, req, rule.Decision{Lift: true})
	return &musterv1.UncordonNodeResponse{Changed: outcome.Changed}, err
}

// WatchNodes streams node-changes.
func (s *Server) WatchNodes(req *musterv1.WatchNodesRequest, stream musterv1.FleetService_WatchNodesServer) error {
	wanted := func(c *musterv1.NodeChange) bool {
		return watch.Allows(req.GetBackend(), c.GetNode().GetBackend()) && watch.Allows(req.GetHostname(), c.GetNode().GetHostname())
	}
	return watch.Follow(stream.Context(), s.feed, req.GetResumeToken(), wanted, func(changes []*musterv1.NodeChange, token string) error {
		return stream.Send(&musterv1.WatchNodesResponse{Changes: changes, ResumeToken: token})
	})
}
