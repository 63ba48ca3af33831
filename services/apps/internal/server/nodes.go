package server

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/service"
)

const keepAliveEvery = 20 * time.Second

// nodeServer implements NodeService. The gateway has checked that the caller may speak for its backend.
type nodeServer struct {
	musterv1.UnimplementedNodeServiceServer
	apps *Server
}

func nodeOf(ctx context.Context, hostname string) string {
	return append(metadata.ValueFromIncomingContext(ctx, "backend-name"), "")[0] + "/" + hostname
}

func (n nodeServer) GetDesiredState(ctx context.Context, req *musterv1.GetDesiredStateRequest) (*musterv1.GetDesiredStateResponse, error) {
	node := nodeOf(ctx, req.GetHostname())
	if err := appspec.CheckNode("hostname", node); err != nil {
		return nil, service.Invalid(err)
	}
	states, err := store.Desired(ctx, n.apps.Outbox.DB, []string{node})
	return &musterv1.GetDesiredStateResponse{State: states[node]}, service.Unavailable(err)
}

// Follow works each change out from the last state that it sent, so a stream has no gaps.
func (n nodeServer) Follow(req *musterv1.FollowRequest, stream musterv1.NodeService_FollowServer) error {
	ctx, node := stream.Context(), nodeOf(stream.Context(), req.GetHostname())
	if err := appspec.CheckNode("hostname", node); err != nil {
		return service.Invalid(err)
	}
	f, leave := n.apps.hub.join(node)
	defer leave()
	var (
		sent     *musterv1.DesiredState
		lastMail int64
		ticks    = time.Tick(keepAliveEvery)
		err      = stream.Send(&musterv1.FollowResponse{})
	)
	for err == nil {
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-n.apps.life.Done():
			return status.Error(codes.Unavailable, "apps is stopping; follow again with the last version")
		case <-ticks:
			err = stream.Send(&musterv1.FollowResponse{})
		case <-f.news:
			state := f.state.Load()
			if news := newsOf(node, req.Version, sent, state); news != nil {
				err = stream.Send(news)
			}
			if sent = state; err == nil && f.hasMail.Swap(false) {
				lastMail, err = n.sendMail(stream, node, lastMail)
			}
		}
	}
	return service.Unavailable(err)
}

// newsOf is nil if the caller already has the state. It had claimed, before anything was sent.
func newsOf(node string, claimed *int64, sent, state *musterv1.DesiredState) *musterv1.FollowResponse {
	if sent != nil {
		claimed = &sent.Version
	}
	switch {
	case claimed != nil && *claimed == state.GetVersion():
		return nil
	case sent == nil || sent.GetVersion() > state.GetVersion():
		return &musterv1.FollowResponse{News: &musterv1.FollowResponse_Whole{Whole: state}}
	}
	change := &musterv1.DesiredChange{PreviousVersion: sent.GetVersion(), Version: state.GetVersion(), Events: store.Events(sent.GetComponents(), state.GetComponents())}
	change.Backend, change.Hostname, _ = strings.Cut(node, "/")
	return &musterv1.FollowResponse{News: &musterv1.FollowResponse_Change{Change: change}}
}

func (n nodeServer) sendMail(stream musterv1.NodeService_FollowServer, node string, after int64) (last int64, err error) {
	pending := &musterv1.ListNodeMessagesRequest{Node: node, Direction: store.ToNode, State: "pending"}
	mail, sequences, err := store.Messages(stream.Context(), n.apps.Outbox.DB, pending, after, store.MostPending)
	for i := 0; i < len(mail) && err == nil; i++ {
		after, err = sequences[i], stream.Send(&musterv1.FollowResponse{News: &musterv1.FollowResponse_Message{Message: mail[i].GetMessage()}})
	}
	return after, err
}

func (n nodeServer) AcknowledgeMessage(ctx context.Context, req *musterv1.AcknowledgeMessageRequest) (*musterv1.AcknowledgeMessageResponse, error) {
	return &musterv1.AcknowledgeMessageResponse{}, n.apps.acknowledge(ctx, nodeOf(ctx, req.GetHostname()), store.ToNode, req.GetId())
}

func (n nodeServer) SendMessage(ctx context.Context, req *musterv1.SendMessageRequest) (*musterv1.SendMessageResponse, error) {
	node := nodeOf(ctx, req.GetHostname())
	id, err := n.apps.send(ctx, node, store.FromNode, node, req.GetMessage())
	return &musterv1.SendMessageResponse{Id: id}, err
}

func (n nodeServer) Describe(ctx context.Context, req *musterv1.DescribeRequest) (*musterv1.DescribeResponse, error) {
	name := strings.TrimSuffix(nodeOf(ctx, req.GetHostname()), "/")
	_, err := n.apps.describe(ctx, name, false, &musterv1.Description{Name: name, Facts: req.GetFacts()})
	return &musterv1.DescribeResponse{}, err
}

// SetOwnTelemetry acts as an operator, so the telemetry queue's list of users decides whether nodes may.
func (n nodeServer) SetOwnTelemetry(ctx context.Context, req *musterv1.SetOwnTelemetryRequest) (*musterv1.SetOwnTelemetryResponse, error) {
	node := nodeOf(ctx, req.GetHostname())
	caller := auth.Caller{Name: "node:" + node, Role: auth.Operator, Groups: []string{"muster:nodes", "muster:nodes:" + fleet.BackendOf(node)}}
	resp, err := n.apps.setTelemetry(ctx, caller, node, req.GetTelemetry())
	return &musterv1.SetOwnTelemetryResponse{Application: resp.GetApplication(), Action: resp.GetAction()}, err
}
