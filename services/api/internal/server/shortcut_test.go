package server

import (
	"context"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/ownertest"
)

// cachedNodes gives every caller the same message, as a cache does.
type cachedNodes struct {
	musterv1.UnimplementedFleetServiceServer
	response *musterv1.ListNodesResponse
}

func (c cachedNodes) ListNodes(context.Context, *musterv1.ListNodesRequest) (*musterv1.ListNodesResponse, error) {
	return c.response, nil
}

func onePage() *musterv1.ListNodesResponse {
	return &musterv1.ListNodesResponse{
		Nodes:         []*musterv1.Node{{Hostname: "n1", Labels: map[string]string{"zone": "a"}}},
		NextPageToken: "next",
	}
}

func pipeTo(t *testing.T, response *musterv1.ListNodesResponse, opts ...grpc.ServerOption) musterv1.FleetServiceClient {
	t.Helper()
	register := func(rpcs *grpc.Server) { musterv1.RegisterFleetServiceServer(rpcs, cachedNodes{response: response}) }
	conn, closePipe, err := openPipe(register, opts...)
	ownertest.Must(t, err)
	t.Cleanup(closePipe)
	return musterv1.NewFleetServiceClient(conn)
}

func TestACachedResponseIsHandedOverAndLeftAsItWas(t *testing.T) {
	cached := onePage()
	client := pipeTo(t, cached)
	// An HTTP client can send any metadata.
	ctx := metadata.AppendToOutgoingContext(t.Context(), shortcutKey, "chosen by the client")
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			reply, err := client.ListNodes(ctx, &musterv1.ListNodesRequest{})
			if err != nil || !proto.Equal(reply, onePage()) {
				t.Errorf("got %s, %v", protojson.Format(reply), err)
				return
			}
			if reply.GetNodes()[0] != cached.GetNodes()[0] {
				t.Error("the response was encoded")
			}
			reply.Reset()
		})
	}
	callers.Wait()
	expectProto(t, "the cache", onePage(), cached)
}

func TestAnInterceptorMayAnswerInTheHandlersPlace(t *testing.T) {
	early := &musterv1.ListNodesResponse{NextPageToken: "early"}
	for name, c := range map[string]struct {
		answer any
		err    error
		want   *musterv1.ListNodesResponse
	}{
		"a response":       {answer: early, want: early},
		"a refusal":        {err: status.Error(codes.PermissionDenied, "no")},
		"a nil response":   {answer: (*musterv1.ListNodesResponse)(nil), want: &musterv1.ListNodesResponse{}},
		"a different type": {answer: &musterv1.ListTasksResponse{NextPageToken: "early"}, want: early},
	} {
		intercept := func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
			return c.answer, c.err
		}
		reply, err := pipeTo(t, onePage(), grpc.ChainUnaryInterceptor(intercept)).ListNodes(t.Context(), &musterv1.ListNodesRequest{})
		ownertest.Expect(t, name, status.Code(c.err), status.Code(err))
		expectProto(t, name, c.want, reply)
	}
}

func TestOtherInterceptorsSeeTheRealResponse(t *testing.T) {
	seen := make(chan any, 1)
	intercept := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		resp, err := handle(ctx, req)
		seen <- resp
		return resp, err
	}
	_, err := pipeTo(t, onePage(), grpc.ChainUnaryInterceptor(intercept)).ListNodes(t.Context(), &musterv1.ListNodesRequest{})
	ownertest.Must(t, err)
	expectProto(t, "the response", any(onePage()), <-seen)
}

func TestAResponseThatNoCallerAwaitsIsSentWhole(t *testing.T) {
	handle := func(context.Context, any) (any, error) { return onePage(), nil }
	for name, incoming := range map[string]metadata.MD{"no key": {}, "an unknown id": metadata.Pairs(shortcutKey, "gone")} {
		sent, err := new(shortcut).serve(metadata.NewIncomingContext(t.Context(), incoming), nil, nil, handle)
		ownertest.Must(t, err)
		expectProto(t, name, any(onePage()), sent)
	}
}

func TestAReplyThatCameThroughThePipeIsKept(t *testing.T) {
	invoke := func(_ context.Context, _ string, _, reply any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
		proto.Merge(reply.(proto.Message), onePage())
		return nil
	}
	reply := &musterv1.ListNodesResponse{}
	ownertest.Must(t, new(shortcut).call(t.Context(), "", nil, reply, nil, invoke))
	expectProto(t, "the reply", onePage(), reply)
}
