package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A Balancer passes gRPC calls on as a load balancer does: it answers pings itself, and ends with
// INTERNAL any stream on which either side has been quiet for too long.
type Balancer struct {
	Addr string
	// Resets counts the streams ended for being quiet, and Streams all that were opened.
	Resets, Streams atomic.Int64

	upstream *grpc.ClientConn
	idle     time.Duration
}

// NewBalancer forwards to upstream until the test ends.
func NewBalancer(t testing.TB, upstream *grpc.ClientConn, idle time.Duration) *Balancer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	b := &Balancer{Addr: listener.Addr().String(), upstream: upstream, idle: idle}
	server := grpc.NewServer(grpc.UnknownServiceHandler(b.forward))
	go func() { _ = server.Serve(listener) }() // It ends only by being stopped.
	t.Cleanup(server.Stop)
	return b
}

func (b *Balancer) forward(_ any, client grpc.ServerStream) error {
	b.Streams.Add(1)
	method, _ := grpc.MethodFromServerStream(client)
	incoming, _ := metadata.FromIncomingContext(client.Context())
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(client.Context(), incoming))
	defer cancel()
	server, err := b.upstream.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	ended := make(chan error, 3)
	// An empty message keeps every field as an unknown one, so it carries anything.
	pass := func(receive, send func(any) error) error {
		quiet := time.AfterFunc(b.idle, func() {
			b.Resets.Add(1)
			ended <- status.Error(codes.Internal, "stream terminated by RST_STREAM with error code: NO_ERROR")
		})
		defer quiet.Stop()
		for {
			var m emptypb.Empty
			if err := receive(&m); err != nil {
				return err
			}
			if err := send(&m); err != nil || !quiet.Reset(b.idle) {
				quiet.Stop()
				return err
			}
		}
	}
	go func() {
		_ = pass(client.RecvMsg, server.SendMsg) // The other direction has the call's status.
		_ = server.CloseSend()
	}()
	go func() { ended <- pass(server.RecvMsg, client.SendMsg) }()
	if err := <-ended; !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
