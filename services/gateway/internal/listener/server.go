// Package listener serves OSMO's ListenerService.
//
// Its clients set three rules. A stream that ends with OK is never reopened, so faults and drains
// end it with UNAVAILABLE. A message that fails its call is resent for ever, so bad ones are acked.
// And success=false from InitBackend ends the client's process, so it is only for final refusals.
package listener

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/directives"
	"example.com/muster/services/gateway/internal/intake"
	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/gateway/internal/presence"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
)

const (
	backendKey = "backend-name"
	// explainKey asks for the reason in the ack of a rejected message. Clients that do not ask get
	// OSMO's exact ack, which some compare as bytes.
	explainKey = "muster-explain-rejections"
	// patience is how long a call waits for something the gateway depends on to come up.
	patience = 5 * time.Second
)

var errDraining = status.Error(codes.Unavailable, "the gateway is stopping; reconnect")

// Server implements ListenerService.
type Server struct {
	operatorpb.UnimplementedListenerServiceServer
	settings    Settings
	log         *slog.Logger
	intake      *intake.Intake
	presence    *presence.Tracker
	limits      *limits.Table
	directives  *directives.Cache
	nodeState   musterv1.NodeStateServiceClient
	topicsReady <-chan struct{}
	draining    <-chan struct{}
}

// open admits a call for the backend in its metadata. The caller closes the share.
func (s *Server) open(ctx context.Context) (*limits.Share, error) {
	backend := append(metadata.ValueFromIncomingContext(ctx, backendKey), "")[0]
	if err := report.CheckName("the metadata key "+backendKey, backend); err != nil {
		return nil, service.Invalid(err)
	}
	return s.openFor(ctx, backend)
}

func (s *Server) openFor(ctx context.Context, backend string) (*limits.Share, error) {
	if err := auth.CallerOf(ctx).MaySpeakFor(backend); err != nil {
		return nil, err
	}
	return s.limits.Open(backend)
}

// admit is open for calls that write. A write before the topics exist could have a broker
// create them with its own defaults.
func (s *Server) admit(ctx context.Context) (*limits.Share, error) {
	share, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	select {
	case <-s.topicsReady:
		return share, nil
	case <-time.After(patience):
		share.Close()
		return nil, status.Error(codes.Unavailable, "the gateway has not reached Kafka yet")
	}
}

func (s *Server) sendOne(ctx context.Context, raw rawMessage) (*operatorpb.AckMessage, error) {
	share, err := s.admit(ctx)
	if err != nil {
		return nil, err
	}
	defer share.Close()
	if s.mustResync(ctx) {
		return nil, errResyncCall
	}
	if err := share.Pace(ctx, len(raw)); err != nil {
		return nil, err
	}
	return s.await(ctx, share.Backend(), s.intake.StartNow(ctx, s.intake.Prepare(share.Backend(), raw)))
}

func (s *Server) await(ctx context.Context, backend string, delivery *intake.Delivery) (*operatorpb.AckMessage, error) {
	ack, err := delivery.Wait(ctx)
	switch {
	case err == nil:
		if ack.GetRejection() != "" && !slices.Contains(metadata.ValueFromIncomingContext(ctx, explainKey), "true") {
			ack.Rejection = ""
		}
		return ack, nil
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	s.presence.Interrupted()
	s.log.Warn("cannot write to Kafka", "backend", backend, "error", err)
	return nil, status.Errorf(codes.Unavailable, "Kafka has not confirmed the message; send it again: %v", err)
}

// InitBackend has node-state register the backend.
func (s *Server) InitBackend(ctx context.Context, req *operatorpb.InitBackendRequest) (*operatorpb.InitBackendResponse, error) {
	body := req.GetInitBody()
	if err := report.CheckName("the backend's name", body.GetName()); err != nil {
		return &operatorpb.InitBackendResponse{Message: err.Error()}, nil
	}
	share, err := s.openFor(ctx, body.GetName())
	if err != nil {
		return nil, err
	}
	defer share.Close()
	if err := share.Pace(ctx, 0); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	_, err = s.nodeState.RegisterBackend(ctx, &musterv1.RegisterBackendRequest{Backend: body})
	switch outcome := status.Convert(err); outcome.Code() {
	case codes.OK:
		return &operatorpb.InitBackendResponse{Success: true, ServerTime: preciseNow()}, nil
	case codes.FailedPrecondition, codes.InvalidArgument:
		s.log.Warn("refused a backend", "backend", body.GetName(), "reason", outcome.Message())
		return &operatorpb.InitBackendResponse{Message: outcome.Message()}, nil
	default:
		return nil, status.Errorf(codes.Unavailable, "node-state cannot register the backend now: %s", outcome.Message())
	}
}

func preciseNow() string { return time.Now().UTC().Truncate(time.Microsecond).Format(time.RFC3339Nano) }
