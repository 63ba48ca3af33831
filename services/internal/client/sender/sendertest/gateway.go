// Package sendertest is an in-process stand-in for the gateway, for tests of its clients. It keeps
// what it is sent and checks none of it.
package sendertest

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/callmeta"
)

// A Gateway acks every message, unless its hooks say otherwise. Set them before Dial.
type Gateway struct {
	operatorpb.UnimplementedListenerServiceServer

	// OnMessage may reject a message, or end the stream with an error in place of the ack.
	OnMessage func(ctx context.Context, msg *operatorpb.ListenerMessage) (rejection string, err error)
	// OnInit answers InitBackend.
	OnInit func(*operatorpb.InitBody) (*operatorpb.InitBackendResponse, error)
	// OnHeartbeat is given each heartbeat's backend. Without it, their stream is unimplemented.
	OnHeartbeat func(backend string)

	mu    sync.Mutex
	acked map[string][]*operatorpb.ListenerMessage
}

// Dial serves g until the test ends, and connects to it.
func (g *Gateway) Dial(t testing.TB) *grpc.ClientConn {
	t.Helper()
	listener := bufconn.Listen(1 << 20)
	server := grpc.NewServer()
	operatorpb.RegisterListenerServiceServer(server, g)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///gateway",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Acked returns a backend's acked messages, in order.
func (g *Gateway) Acked(backend string) []*operatorpb.ListenerMessage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.acked[backend])
}

// InitBackend implements the ListenerService.
func (g *Gateway) InitBackend(_ context.Context, request *operatorpb.InitBackendRequest) (*operatorpb.InitBackendResponse, error) {
	if g.OnInit != nil {
		return g.OnInit(request.GetInitBody())
	}
	return &operatorpb.InitBackendResponse{Success: true}, nil
}

// ListenerStream implements the ListenerService.
func (g *Gateway) ListenerStream(stream operatorpb.ListenerService_ListenerStreamServer) error {
	backend := callmeta.Backend(stream.Context())
	for {
		msg, err := stream.Recv()
		if err != nil {
			return err
		}
		ack := &operatorpb.AckMessage{AckUuid: msg.GetUuid()}
		if g.OnMessage != nil {
			ack.Rejection, err = g.OnMessage(stream.Context(), msg)
			if err != nil {
				return err
			}
		}
		g.mu.Lock()
		if g.acked == nil {
			g.acked = map[string][]*operatorpb.ListenerMessage{}
		}
		g.acked[backend] = append(g.acked[backend], msg)
		g.mu.Unlock()
		if err := stream.Send(ack); err != nil {
			return err
		}
	}
}

// NodeConditionStream implements the ListenerService.
func (g *Gateway) NodeConditionStream(stream operatorpb.ListenerService_NodeConditionStreamServer) error {
	if g.OnHeartbeat == nil {
		return g.UnimplementedListenerServiceServer.NodeConditionStream(stream)
	}
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
		g.OnHeartbeat(callmeta.Backend(stream.Context()))
	}
}
