package connect

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
)

type exchanger struct {
	musterv1.UnimplementedAgentTokenServiceServer
	calls chan metadata.MD
}

func (e exchanger) ExchangeToken(ctx context.Context, _ *musterv1.ExchangeTokenRequest) (*musterv1.ExchangeTokenResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	e.calls <- md
	return &musterv1.ExchangeTokenResponse{Jwt: "a.b.c", Lifetime: durationpb.New(time.Second)}, nil
}

func TestAnAgentKeepsAJWTBesideItsToken(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	gateway := exchanger{calls: make(chan metadata.MD, 10)}
	musterv1.RegisterAgentTokenServiceServer(server, gateway)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	_, token := auth.NewToken()
	conn, err := (&Options{Token: token}).DialGateway(listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	// Any call will do, even one that this server lacks. The exchanges follow unasked.
	_, _ = musterv1.NewFleetServiceClient(conn).GetInfo(t.Context(), &musterv1.GetInfoRequest{})
	for _, want := range [][]string{nil, {"a.b.c"}} {
		select {
		case md := <-gateway.calls:
			if !slices.Equal(md[auth.JWTKey], want) || !slices.Equal(md[auth.AuthorizationKey], []string{"Bearer " + token}) {
				t.Errorf("the call carried %v, want the token and the JWT %v", md, want)
			}
		case <-time.After(time.Minute):
			t.Fatal("there was no exchange")
		}
	}
}
