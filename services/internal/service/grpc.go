package service

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/tracing"
)

// drainTimeout is how long calls in progress have to finish, within Kubernetes' 30 seconds of grace.
const drainTimeout = 10 * time.Second

// NewGRPCServer returns a server with the keepalive policy that OSMO's clients need. They ping every
// 40 seconds, even with no stream open, which gRPC's default policy punishes by disconnecting them.
func (e *Env) NewGRPCServer(opts ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(opts,
		tracing.ServerOption(),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second}),
	)...)
}

// ServeGRPC adds health and reflection, and serves until ctx ends and the calls have drained.
func (e *Env) ServeGRPC(ctx context.Context, server *grpc.Server) error {
	serving := grpchealth.NewServer()
	healthpb.RegisterHealthServer(server, serving)
	reflection.Register(server)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(e.Listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	serving.Shutdown()
	Drain(server)
	return nil
}

// Drain stops a server, letting calls finish if they can.
func Drain(server *grpc.Server) {
	defer time.AfterFunc(drainTimeout, server.Stop).Stop()
	server.GracefulStop()
}

// dialPeer connects to another service on first use.
func dialPeer(addr string) (*grpc.ClientConn, error) {
	reconnect := backoff.DefaultConfig
	// The default grows to two minutes, all of it added to an outage.
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, 2*time.Second
	return grpc.NewClient(addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		tracing.DialOption(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 5 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`))
}

// Unavailable is the status of a call that failed for want of the database or Kafka. An error that
// already has a status keeps it, and nil stays nil.
func Unavailable(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Error(codes.Unavailable, err.Error())
}
