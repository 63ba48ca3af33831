// Package desiredstate relays the calls of programs on nodes to apps, which keeps each node's desired state.
package desiredstate

import (
	"context"

	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/relay"
	"example.com/muster/services/registry"
)

type server struct {
	musterv1.UnimplementedNodeServiceServer
	route relay.Route
	apps  musterv1.NodeServiceClient
}

// NewRelay returns the NodeService that programs on nodes call.
func NewRelay(admission *gate.Gate, apps grpc.ClientConnInterface) musterv1.NodeServiceServer {
	return server{route: relay.Route{Gate: admission, Owner: registry.Apps}, apps: musterv1.NewNodeServiceClient(apps)}
}

func (s server) Follow(req *musterv1.FollowRequest, stream musterv1.NodeService_FollowServer) error {
	return relay.ServerStream(s.route, req, stream, s.apps.Follow)
}

func (s server) GetDesiredState(ctx context.Context, req *musterv1.GetDesiredStateRequest) (*musterv1.GetDesiredStateResponse, error) {
	return relay.Unary(ctx, s.route, req, s.apps.GetDesiredState)
}

func (s server) AcknowledgeMessage(
	ctx context.Context, req *musterv1.AcknowledgeMessageRequest,
) (*musterv1.AcknowledgeMessageResponse, error) {
	return relay.Unary(ctx, s.route, req, s.apps.AcknowledgeMessage)
}

func (s server) SendMessage(ctx context.Context, req *musterv1.SendMessageRequest) (*musterv1.SendMessageResponse, error) {
	return relay.Unary(ctx, s.route, req, s.apps.SendMessage)
}

func (s server) Describe(ctx context.Context, req *musterv1.DescribeRequest) (*musterv1.DescribeResponse, error) {
	return relay.Unary(ctx, s.route, req, s.apps.Describe)
}

func (s server) SetOwnTelemetry(ctx context.Context, req *musterv1.SetOwnTelemetryRequest) (*musterv1.SetOwnTelemetryResponse, error) {
	return relay.Unary(ctx, s.route, req, s.apps.SetOwnTelemetry)
}
