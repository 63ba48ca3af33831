// Package reports receives agents' messages, on streams and in unary calls, and acks each once Kafka
// has it. This is the gateway's hot path.
package reports

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/directives"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/intake"
	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/gateway/internal/presence"
	"example.com/muster/services/internal/client/callmeta"
	"example.com/muster/services/internal/model/report"
)

// TransportLimit is above the limit on messages, so that one somewhat too large can be refused in its
// ack. The transport's own refusal ends the stream, and the client then resends the message for ever.
const TransportLimit = 4 * report.MaxMessageBytes

// topicsTimeout is how long a call waits for a gateway that has just started to reach Kafka.
const topicsTimeout = 5 * time.Second

// A Receiver serves ListenerStream and SendListenerMessage. Its gRPC server must use NewCodec.
type Receiver struct {
	Gate       *gate.Gate
	Intake     *intake.Intake
	Presence   *presence.Tracker
	Directives *directives.Cache
	// TopicsReady is closed once the topics exist.
	TopicsReady <-chan struct{}
	// Window is the most messages of one stream that may be on their way to Kafka.
	Window int
	Log    *slog.Logger
}

// Admit opens the gate, and waits for the topics. A write before they exist could have a broker
// create them with its own defaults.
func (r *Receiver) Admit(ctx context.Context) (*limits.Share, error) {
	share, err := r.Gate.Open(ctx)
	if err != nil {
		return nil, err
	}
	select {
	case <-r.TopicsReady:
		return share, nil
	case <-time.After(topicsTimeout):
		share.Close()
		return nil, status.Error(codes.Unavailable, "the gateway has not reached Kafka yet")
	}
}

// UnaryHandler serves SendListenerMessage. Unlike the generated handler, it leaves the message undecoded.
func (r *Receiver) UnaryHandler() grpc.MethodHandler {
	return func(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		var raw rawMessage
		if err := decode(&raw); err != nil {
			return nil, err
		}
		handle := func(ctx context.Context, _ any) (any, error) { return r.receiveOne(ctx, raw) }
		if intercept == nil {
			return handle(ctx, nil)
		}
		info := &grpc.UnaryServerInfo{Server: server, FullMethod: operatorpb.ListenerService_SendListenerMessage_FullMethodName}
		return intercept(ctx, nil, info, handle)
	}
}

func (r *Receiver) receiveOne(ctx context.Context, raw rawMessage) (*operatorpb.AckMessage, error) {
	share, err := r.Admit(ctx)
	if err != nil {
		return nil, err
	}
	defer share.Close()
	if r.Directives.ClaimResync(ctx) {
		return nil, directives.ErrResyncCall
	}
	if err := share.Pace(ctx, len(raw)); err != nil {
		return nil, err
	}
	message := r.Intake.Prepare(share.Backend(), raw, callmeta.Recorded.IsRequested(ctx))
	return r.AwaitAck(ctx, share.Backend(), r.Intake.StartNow(ctx, message))
}

// AwaitAck returns once Kafka has the message or its dead letter. Its error is the one to end the call with.
func (r *Receiver) AwaitAck(ctx context.Context, backend string, delivery *intake.Delivery) (*operatorpb.AckMessage, error) {
	ack, err := delivery.Wait(ctx)
	switch {
	case err == nil:
		if ack.GetRejection() != "" && !callmeta.ExplainRejections.IsRequested(ctx) {
			ack.Rejection = ""
		}
		return ack, nil
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	r.Presence.Interrupted()
	r.Log.Warn("cannot write to Kafka", "backend", backend, "error", err)
	return nil, status.Errorf(codes.Unavailable, "Kafka has not confirmed the message; send it again: %v", err)
}
