// Package executors relays executors' sessions to the scheduler's leader.
package executors

import (
	"context"
	"time"

	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/relay"
	"example.com/muster/services/internal/base/retry"
)

const (
	attendEvery   = 500 * time.Millisecond
	attendTimeout = 5 * time.Second
)

type server struct {
	musterv1.UnimplementedExecutorServiceServer
	route     relay.Route
	scheduler musterv1.ExecutorServiceClient
}

// NewRelay returns the ExecutorService that executors call.
func NewRelay(admission *gate.Gate, scheduler grpc.ClientConnInterface) musterv1.ExecutorServiceServer {
	return server{
		route:     relay.Route{Gate: admission, Owner: "the scheduler"},
		scheduler: musterv1.NewExecutorServiceClient(scheduler),
	}
}

func (s server) Execute(stream musterv1.ExecutorService_ExecuteServer) error {
	return relay.BidiStream(s.route, stream, s.scheduler.Execute)
}

// Attend keeps telling the scheduler that executors can reach it, until ctx ends.
func Attend(ctx context.Context, scheduler grpc.ClientConnInterface) {
	client := musterv1.NewSchedulerServiceClient(scheduler)
	for retry.Sleep(ctx, attendEvery) == nil {
		call, cancel := context.WithTimeout(ctx, attendTimeout)
		_, _ = client.Attend(call, &musterv1.AttendRequest{}) // The installation may run no scheduler.
		cancel()
	}
}
