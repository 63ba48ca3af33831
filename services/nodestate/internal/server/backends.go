package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/owner"
	"example.com/muster/services/internal/report"
	"example.com/muster/services/internal/service"
	"example.com/muster/services/nodestate/internal/store"
)

// Server implements NodeStateService.
type Server struct {
	musterv1.UnimplementedNodeStateServiceServer
	*owner.Owner
	settings *Settings
	db       *database.DB
}

// RegisterBackend binds a name to the first cluster that asks for it.
func (s *Server) RegisterBackend(ctx context.Context, req *musterv1.RegisterBackendRequest) (*musterv1.RegisterBackendResponse, error) {
	body := req.GetBackend()
	if err := report.CheckName("the backend's name", body.GetName()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	holder, err := store.Register(ctx, s.db, body)
	if err != nil {
		return nil, service.Unavailable(err)
	}
	if holder != "" {
		return nil, status.Errorf(codes.FailedPrecondition,
			"backend %q belongs to the cluster with uid %q, not %.253q; use another name, or if the cluster was rebuilt, run `muster backends accept-uid`",
			body.GetName(), holder, body.GetK8SUid())
	}
	return &musterv1.RegisterBackendResponse{}, nil
}
