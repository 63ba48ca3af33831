package server

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/nodestate/internal/store"
	"example.com/muster/services/registry"
)

// RegisterBackend binds a name to the first cluster that asks for it.
func (s *Server) RegisterBackend(ctx context.Context, req *musterv1.RegisterBackendRequest) (*musterv1.RegisterBackendResponse, error) {
	body := req.GetBackend()
	if err := report.CheckName("the backend's name", body.GetName()); err != nil {
		return nil, service.Invalid(err)
	}
	holder, err := store.Register(ctx, s.Outbox.DB, body)
	if err != nil {
		return nil, service.Unavailable(err)
	}
	if holder != "" {
		return nil, status.Errorf(codes.FailedPrecondition,
			"backend %q belongs to the cluster with uid %q, not %.253q; use another name, or if the cluster was rebuilt, run `muster backends accept-cluster`",
			body.GetName(), holder, body.GetK8SUid())
	}
	return &musterv1.RegisterBackendResponse{}, nil
}

// GetDirectives returns what gateways should tell agents.
func (s *Server) GetDirectives(ctx context.Context, _ *musterv1.GetDirectivesRequest) (*musterv1.GetDirectivesResponse, error) {
	all, err := store.ConditionRules(ctx, s.Outbox.DB)
	if err != nil {
		return nil, service.Unavailable(err)
	}
	resp := &musterv1.GetDirectivesResponse{ConditionRules: map[string]*operatorpb.NodeConditionsMessage{}}
	resyncAt, err := store.ResyncAt(ctx, s.Outbox.DB)
	if err != nil {
		return nil, service.Unavailable(err)
	}
	if resp.Cordons, err = store.CordonsToEnforce(ctx, s.Outbox.DB); err != nil {
		return nil, service.Unavailable(err)
	}
	resp.ResyncAt = times.ToProto(resyncAt)
	for _, b := range all {
		resp.ConditionRules[b.Backend] = &operatorpb.NodeConditionsMessage{Rules: b.Rules}
	}
	return resp, nil
}

func (s *Server) catchUp(ctx context.Context) error {
	return s.Consumer.CatchUp(ctx, registry.NodesTopic, registry.BackendsTopic)
}

// TimeAbsences says how long each removed node's return has been listened for.
func (s *Server) TimeAbsences(ctx context.Context, req *musterv1.TimeAbsencesRequest) (*musterv1.TimeAbsencesResponse, error) {
	if err := s.catchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	absences, uncounted, err := s.settings.Clock.Absences(ctx, s.Outbox.DB, xslices.Map(req.GetNodes(), fleet.KeyOfRef))
	if err != nil {
		return nil, service.Unavailable(err)
	}
	resp := &musterv1.TimeAbsencesResponse{Uncounted: durationpb.New(uncounted)}
	for _, a := range absences {
		resp.Absences = append(resp.Absences, &musterv1.Absence{
			Node: fleet.RefOf(a.NodeKey), RemovedAt: times.ToProto(a.RemovedAt), Counted: durationpb.New(a.Counted),
		})
	}
	return resp, nil
}

// ListDeadNodes lists the nodes that have stayed unready.
func (s *Server) ListDeadNodes(ctx context.Context, req *musterv1.ListDeadNodesRequest) (*musterv1.ListDeadNodesResponse, error) {
	period := req.GetUnreadyFor().AsDuration()
	if period <= 0 {
		return nil, status.Error(codes.InvalidArgument, "unready_for must be positive")
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	dead, err := s.settings.Clock.DeadNodes(ctx, s.Outbox.DB, period)
	return &musterv1.ListDeadNodesResponse{Nodes: xslices.Map(dead, fleet.RefOf)}, service.Unavailable(err)
}

// RemoveSilentNodes removes the nodes of workers that the scheduler no longer hears.
func (s *Server) RemoveSilentNodes(ctx context.Context, req *musterv1.RemoveSilentNodesRequest) (*musterv1.RemoveSilentNodesResponse, error) {
	if !req.GetTime().IsValid() {
		return nil, status.Error(codes.InvalidArgument, "time is required")
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	return &musterv1.RemoveSilentNodesResponse{}, service.Unavailable(s.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		return store.RemoveSilent(ctx, tx, xslices.Map(req.GetNodes(), fleet.KeyOfRef), req.GetTime().AsTime().Truncate(time.Microsecond))
	}))
}
