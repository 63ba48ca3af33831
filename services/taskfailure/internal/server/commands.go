package server

import (
	"context"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/taskfailure/internal/store"
)

// RetireBackend ends a backend's unfinished attempts, with or without a node.
func (s *Server) RetireBackend(ctx context.Context, req *musterv1.RetireBackendRequest) (*musterv1.RetireBackendResponse, error) {
	if err := report.CheckName("backend", req.GetBackend()); err != nil {
		return nil, service.Invalid(err)
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	var ended int
	err := s.Outbox.InTx(ctx, func(tx *outbox.Tx) (err error) {
		ended, err = store.Retire(ctx, tx, req.GetBackend())
		return err
	})
	return &musterv1.RetireBackendResponse{EndedTasks: int32(ended)}, service.Unavailable(err)
}

// Republish starts restating every unfinished attempt.
func (s *Server) Republish(ctx context.Context, _ *musterv1.RepublishRequest) (*musterv1.RepublishResponse, error) {
	return &musterv1.RepublishResponse{}, service.Unavailable(owner.StartChore(ctx, s.Outbox.DB, s.Outbox.DB.Schema, owner.Republish))
}
