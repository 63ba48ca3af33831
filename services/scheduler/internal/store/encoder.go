package store

import (
	"cmp"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// An encoder keeps its first error, so that a row's columns can be encoded without a check after each.
type encoder struct{ err error }

func (e *encoder) keep(encoded []byte, err error) []byte {
	e.err = cmp.Or(e.err, err)
	return encoded
}

// proto gives nil, which is stored as NULL, for a nil message.
func (e *encoder) proto(m proto.Message) []byte { return e.keep(proto.Marshal(m)) }

func (e *encoder) protoJSON(m proto.Message) []byte {
	return e.keep(protojson.MarshalOptions{UseProtoNames: true}.Marshal(m))
}

func (e *encoder) json(value any) []byte { return e.keep(json.Marshal(value)) }
