package listener

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	operatorpb "example.com/muster/proto/operator"
)

// rawMessage is a ListenerMessage as it came off the wire. Left to gRPC, one that does not decode
// would fail the whole call, and each would be decoded only to be encoded again.
type rawMessage []byte

type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(protocodec.Name)} }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	if raw, ok := v.(*rawMessage); ok {
		*raw = slices.Grow((*raw)[:0], data.Len())[:data.Len()]
		data.CopyTo(*raw)
		return nil
	}
	return c.CodecV2.Unmarshal(data, v)
}

// register is the generated registration, but with SendListenerMessage given a rawMessage.
func register(registrar grpc.ServiceRegistrar, s *Server) {
	desc := operatorpb.ListenerService_ServiceDesc
	desc.Methods = slices.Clone(desc.Methods)
	i := slices.IndexFunc(desc.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == "SendListenerMessage" })
	desc.Methods[i].Handler = func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		var raw rawMessage
		if err := decode(&raw); err != nil {
			return nil, err
		}
		handle := func(ctx context.Context, _ any) (any, error) { return s.sendOne(ctx, raw) }
		if intercept == nil {
			return handle(ctx, nil)
		}
		info := &grpc.UnaryServerInfo{Server: s, FullMethod: operatorpb.ListenerService_SendListenerMessage_FullMethodName}
		return intercept(ctx, nil, info, handle)
	}
	registrar.RegisterService(&desc, s)
}
