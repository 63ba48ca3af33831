package backends

import (
	"context"
	"log/slog"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
)

type fakeNodeState struct {
	musterv1.NodeStateServiceClient
	answer codes.Code
}

func (f fakeNodeState) RegisterBackend(
	context.Context, *musterv1.RegisterBackendRequest, ...grpc.CallOption,
) (*musterv1.RegisterBackendResponse, error) {
	return nil, status.Error(f.answer, "the cause")
}

func TestOnlyAFinalRefusalIsAnAnswerWithoutSuccess(t *testing.T) {
	type outcome struct {
		code    codes.Code
		success bool
		message string
	}
	for answer, want := range map[codes.Code]outcome{
		codes.OK:                 {success: true},
		codes.FailedPrecondition: {message: "the cause"},
		codes.InvalidArgument:    {message: "the cause"},
		codes.Internal:           {code: codes.Unavailable},
		codes.Unauthenticated:    {code: codes.Unavailable},
	} {
		registrar := Registrar{NodeState: fakeNodeState{answer: answer}, Log: slog.New(slog.DiscardHandler)}
		response, err := registrar.RegisterAdmitted(t.Context(), &operatorpb.InitBody{Name: "east"})
		got := outcome{status.Code(err), response.GetSuccess(), response.GetMessage()}
		if got != want {
			t.Errorf("node-state's %v gave %+v, want %+v", answer, got, want)
		}
	}
}
