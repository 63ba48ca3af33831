package server

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
	"example.com/muster/services/taskfailure/internal/store"
)

// cordonTimeout is short, as a transaction waits for the answer.
const cordonTimeout = 5 * time.Second

// quarantine is a pass that cordons the flagged nodes for which there is room.
func (s *incidentServer) quarantine(ctx context.Context) (bool, error) {
	admitted, err := s.flags.Admit(ctx, s.Outbox)
	for _, flag := range admitted {
		if err := store.Quarantine(ctx, s.Outbox, flag.NodeKey, func() (bool, error) { return s.cordon(ctx, flag) }); err != nil {
			return false, err
		}
	}
	return false, err
}

// cordon says whether the node now has Muster's cordon. As in api, the audit entry is written first.
func (s *incidentServer) cordon(ctx context.Context, flag store.Flag) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, cordonTimeout)
	defer cancel()
	caller := auth.Caller{Name: store.Quarantiner, Role: auth.Service}
	req := &musterv1.CordonNodeRequest{
		Backend: flag.Backend, Hostname: flag.Hostname, Reason: "quarantined: " + flag.Reason, KeepExisting: true,
	}
	request, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(req)
	if err != nil {
		return false, err
	}
	entry, err := s.audit.OpenAuditEntry(ctx, &musterv1.OpenAuditEntryRequest{Entry: &musterv1.AuditEntry{
		Caller: caller.Name, Role: string(caller.Role), Action: "CordonNode", Backend: flag.Backend, Request: string(request),
	}})
	if err != nil {
		return false, err
	}
	resp, err := s.cordons.CordonNode(auth.OnBehalfOf(ctx, caller), req)
	outcome := status.Convert(err)
	if _, err := s.audit.CloseAuditEntry(ctx, &musterv1.CloseAuditEntryRequest{
		Id: entry.GetId(), Outcome: code.Code(outcome.Code()).String(), Error: outcome.Message(),
	}); err != nil {
		s.env.Log.Error("an audit entry stays pending", "entry", entry.GetId(), "error", err)
	}
	if outcome.Code() == codes.NotFound || outcome.Code() == codes.FailedPrecondition {
		return false, nil
	}
	return resp.GetCordon().GetBy() == caller.Name, err
}

// ClearNodeFlag forgives a node.
func (s *incidentServer) ClearNodeFlag(ctx context.Context, req *musterv1.ClearNodeFlagRequest) (*musterv1.ClearNodeFlagResponse, error) {
	node := fleet.NodeKey{Backend: req.GetBackend(), Hostname: req.GetHostname()}
	if err := cmp.Or(report.CheckName("backend", node.Backend), report.CheckName("hostname", node.Hostname)); err != nil {
		return nil, service.Invalid(err)
	}
	// A person may have put a cordon of their own in place of Muster's, and that is to stay.
	if err := s.Consumer.CatchUp(ctx, registry.NodeChangesTopic); err != nil {
		return nil, service.Unavailable(err)
	}
	var uncordoned bool
	flagged, err := store.ClearFlag(ctx, s.Outbox, node, func() error {
		ctx, cancel := context.WithTimeout(auth.OnBehalfOf(ctx, auth.CallerOf(ctx)), cordonTimeout)
		defer cancel()
		resp, err := s.cordons.UncordonNode(ctx, &musterv1.UncordonNodeRequest{
			Backend: node.Backend, Hostname: node.Hostname, Reason: "its flag was cleared",
		})
		uncordoned = resp.GetChanged()
		return err
	})
	if err == nil && !flagged {
		return nil, status.Errorf(codes.NotFound, "node %q of backend %q is not flagged", node.Hostname, node.Backend)
	}
	return &musterv1.ClearNodeFlagResponse{Uncordoned: uncordoned}, service.Unavailable(err)
}
