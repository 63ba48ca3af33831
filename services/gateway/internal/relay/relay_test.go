package relay

import (
	"errors"
	"io"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/internal/client/callmeta"
)

func TestTheOwnersRefusalOfTheGatewayIsNotPassedOnAsTheCallers(t *testing.T) {
	unreachable := status.Error(codes.Unavailable, "apps cannot be reached, or this installation runs none: no")
	for fromOwner, want := range map[error]error{
		io.EOF: nil,
		status.Error(codes.Unauthenticated, "no"): unreachable,
		status.Error(codes.Unavailable, "no"):     unreachable,
		status.Error(codes.NotFound, "no"):        status.Error(codes.NotFound, "no"),
	} {
		var copied []int
		receive := func() (int, error) {
			if len(copied) == 2 {
				return 0, fromOwner
			}
			return len(copied), nil
		}
		err := copyResponses(t.Context(), Route{Owner: "apps"}, receive, func(n int) error {
			copied = append(copied, n)
			return nil
		})
		if !errors.Is(err, want) || !slices.Equal(copied, []int{0, 1}) {
			t.Errorf("%v gave %v after %v, want %v", fromOwner, err, copied, want)
		}
	}
}

func TestAStreamNamesItsBackendAndEndsWhenTheGatewayDrains(t *testing.T) {
	draining := make(chan struct{})
	route := Route{Gate: &gate.Gate{Draining: draining}}
	ctx, cancel := route.streamContext(t.Context(), "east")
	defer cancel(nil)
	md, _ := metadata.FromOutgoingContext(ctx)
	if !slices.Equal(md[callmeta.BackendKey], []string{"east"}) {
		t.Errorf("the owner is sent %v", md)
	}
	close(draining)
	receive := func() (int, error) {
		<-ctx.Done()
		return 0, status.Error(codes.Canceled, "cancelled")
	}
	if err := copyResponses(ctx, route, receive, nil); !errors.Is(err, gate.ErrDraining) {
		t.Errorf("the stream ended with %v", err)
	}
}
