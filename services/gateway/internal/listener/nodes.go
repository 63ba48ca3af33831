package listener

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/registry"
)

const askTimeout = 30 * time.Second

// nodes admits programs on nodes as it does agents, and passes their calls to apps.
type nodes struct {
	musterv1.UnimplementedNodeServiceServer
	gateway *Server
	apps    musterv1.NodeServiceClient
}

func ask[Req proto.Message, Resp any](ctx context.Context, s *Server, call func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) (resp Resp, err error) {
	share, err := s.open(ctx)
	if err != nil {
		return resp, err
	}
	defer share.Close()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, backendKey, share.Backend()), askTimeout)
	defer cancel()
	if err := share.Pace(ctx, proto.Size(req)); err != nil {
		return resp, err
	}
	resp, err = call(ctx, req, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	return resp, fromOwner(registry.Apps, err)
}

func (n nodes) Follow(req *musterv1.FollowRequest, client musterv1.NodeService_FollowServer) error {
	share, err := n.gateway.open(client.Context())
	if err != nil {
		return err
	}
	defer share.Close()
	ctx, end := n.gateway.relayContext(client.Context(), share.Backend())
	defer end(nil)
	server, err := n.apps.Follow(ctx, req, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return fromOwner(registry.Apps, err)
	}
	return passOn(ctx, registry.Apps, server.Recv, client.Send)
}

func (n nodes) GetDesiredState(ctx context.Context, req *musterv1.GetDesiredStateRequest) (*musterv1.GetDesiredStateResponse, error) {
	return ask(ctx, n.gateway, n.apps.GetDesiredState, req)
}

func (n nodes) AcknowledgeMessage(ctx context.Context, req *musterv1.AcknowledgeMessageRequest) (*musterv1.AcknowledgeMessageResponse, error) {
	return ask(ctx, n.gateway, n.apps.AcknowledgeMessage, req)
}

func (n nodes) SendMessage(ctx context.Context, req *musterv1.SendMessageRequest) (*musterv1.SendMessageResponse, error) {
	return ask(ctx, n.gateway, n.apps.SendMessage, req)
}

func (n nodes) Describe(ctx context.Context, req *musterv1.DescribeRequest) (*musterv1.DescribeResponse, error) {
	return ask(ctx, n.gateway, n.apps.Describe, req)
}

func (n nodes) SetOwnTelemetry(ctx context.Context, req *musterv1.SetOwnTelemetryRequest) (*musterv1.SetOwnTelemetryResponse, error) {
	return ask(ctx, n.gateway, n.apps.SetOwnTelemetry, req)
}
