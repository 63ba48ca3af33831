// Package backends registers a backend with node-state when its agent starts.
package backends

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/model/report"
)

const registerTimeout = 10 * time.Second

// A Registrar serves InitBackend.
type Registrar struct {
	Gate      *gate.Gate
	NodeState musterv1.NodeStateServiceClient
	Log       *slog.Logger
}

// Register answers success=false only for a final refusal, since that ends the process of OSMO's
// clients. Any other fault of node-state's is UNAVAILABLE, which they retry.
func (r *Registrar) Register(ctx context.Context, body *operatorpb.InitBody) (*operatorpb.InitBackendResponse, error) {
	if err := report.CheckName("the backend's name", body.GetName()); err != nil {
		return &operatorpb.InitBackendResponse{Message: err.Error()}, nil
	}
	share, err := r.Gate.OpenFor(ctx, body.GetName())
	if err != nil {
		return nil, err
	}
	defer share.Close()
	if err := share.Pace(ctx, 0); err != nil {
		return nil, err
	}
	return r.RegisterAdmitted(ctx, body)
}

// RegisterAdmitted is Register within a call that has passed the gate.
func (r *Registrar) RegisterAdmitted(ctx context.Context, body *operatorpb.InitBody) (*operatorpb.InitBackendResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	_, err := r.NodeState.RegisterBackend(ctx, &musterv1.RegisterBackendRequest{Backend: body})
	outcome := status.Convert(err)
	switch outcome.Code() {
	case codes.OK:
		return &operatorpb.InitBackendResponse{Success: true, ServerTime: sender.PreciseTime(time.Now())}, nil
	case codes.FailedPrecondition, codes.InvalidArgument:
		r.Log.Warn("refused a backend", "backend", body.GetName(), "reason", outcome.Message())
		return &operatorpb.InitBackendResponse{Message: outcome.Message()}, nil
	default:
		return nil, status.Errorf(codes.Unavailable, "node-state cannot register the backend now: %s", outcome.Message())
	}
}
