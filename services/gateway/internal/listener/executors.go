package listener

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/retry"
)

const attendEvery = 500 * time.Millisecond

// executors admits executors as it does agents, and relays their sessions to the scheduler's leader.
type executors struct {
	musterv1.UnimplementedExecutorServiceServer
	*Server
	scheduler musterv1.ExecutorServiceClient
}

func (x executors) Execute(stream musterv1.ExecutorService_ExecuteServer) error {
	return relay(x.Server, stream, "the scheduler", x.scheduler.Execute)
}

// relay passes on a stream in both directions, for the backend that the caller may speak for.
func relay[Req, Resp any](
	s *Server, client grpc.BidiStreamingServer[Req, Resp], owner string, open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Req, Resp], error),
) error {
	share, err := s.open(client.Context())
	if err != nil {
		return err
	}
	defer share.Close()
	ctx, end := s.relayContext(client.Context(), share.Backend())
	defer end(nil)
	server, err := open(ctx)
	if err != nil {
		return fromOwner(owner, err)
	}
	go func() {
		for {
			m, err := client.Recv()
			if err == nil {
				err = share.Pace(ctx, proto.Size(any(m).(proto.Message)))
			}
			if errors.Is(err, io.EOF) {
				_ = server.CloseSend() // It never fails.
			} else if err != nil {
				end(err)
			}
			if err != nil || server.Send(m) != nil {
				return
			}
		}
	}()
	return passOn(ctx, owner, server.Recv, client.Send)
}

// relayContext names the backend to an owner, and ends when the gateway drains.
func (s *Server) relayContext(ctx context.Context, backend string) (context.Context, context.CancelCauseFunc) {
	ctx, end := context.WithCancelCause(metadata.AppendToOutgoingContext(ctx, backendKey, backend))
	go func() {
		select {
		case <-s.draining:
			end(errDraining)
		case <-ctx.Done():
		}
	}()
	return ctx, end
}

func passOn[M any](ctx context.Context, owner string, receive func() (M, error), send func(M) error) error {
	for {
		m, err := receive()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return fromOwner(owner, err)
		}
		if err := send(m); err != nil {
			return err
		}
	}
}

// fromOwner keeps an owner's refusal of the gateway from passing for the gateway's refusal of its caller.
func fromOwner(owner string, err error) error {
	if s := status.Convert(err); s.Code() == codes.Unavailable || s.Code() == codes.Unauthenticated {
		return status.Errorf(codes.Unavailable, "%s cannot be reached, or this installation runs none: %s", owner, s.Message())
	}
	return err
}

// attend tells the scheduler that executors can reach it. It says nothing of failure, as there may be no scheduler.
func attend(ctx context.Context, scheduler musterv1.SchedulerServiceClient) {
	for retry.Sleep(ctx, attendEvery) == nil {
		call, cancel := context.WithTimeout(ctx, patience)
		_, _ = scheduler.Attend(call, &musterv1.AttendRequest{})
		cancel()
	}
}
