package reports

import (
	"slices"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// rawMessage is a ListenerMessage as it came off the wire. Left to gRPC, one that does not decode
// would fail the whole call, and each would be decoded only to be encoded again.
type rawMessage []byte

type codec struct{ encoding.CodecV2 }

// NewCodec returns gRPC's protobuf codec, with one addition: it copies a report's bytes without decoding them.
func NewCodec() encoding.CodecV2 { return codec{encoding.GetCodecV2(protocodec.Name)} }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	if raw, ok := v.(*rawMessage); ok {
		*raw = slices.Grow((*raw)[:0], data.Len())[:data.Len()]
		data.CopyTo(*raw)
		return nil
	}
	return c.CodecV2.Unmarshal(data, v)
}
