package server

import (
	"context"
	"crypto/rand"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const shortcutKey = "muster-shortcut"

// A shortcut hands responses from one end of a pipe in this process to the other, unencoded.
// Encoding a page of nodes and decoding it again would take a third of the time of serving it.
type shortcut struct {
	// calls holds a channel for each call's response.
	calls sync.Map
}

func (s *shortcut) call(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	id, answer := rand.Text(), make(chan proto.Message, 1)
	s.calls.Store(id, answer)
	defer s.calls.Delete(id)
	// Set replaces whatever an HTTP client has sent under this key.
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	outgoing = metadata.Join(outgoing)
	outgoing.Set(shortcutKey, id)
	if err := invoke(metadata.NewOutgoingContext(ctx, outgoing), method, req, reply, conn, opts...); err != nil {
		return err
	}
	into := reply.(proto.Message).ProtoReflect()
	(<-answer).ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		into.Set(field, value)
		return true
	})
	return nil
}

// serve must be the outermost interceptor, so that the others see the real response.
func (s *shortcut) serve(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	resp, err := handle(ctx, req)
	if err != nil {
		return nil, err
	}
	whole := resp.(proto.Message)
	if answer, waiting := s.calls.Load(metadata.ValueFromIncomingContext(ctx, shortcutKey)[0]); waiting {
		answer.(chan proto.Message) <- whole
	}
	return whole.ProtoReflect().New().Interface(), nil
}
