// Package record turns messages into the keys and values of Kafka records, and back.
package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// An Encoding is one of the two forms of a record's value.
type Encoding string

// The encodings.
const (
	Protobuf Encoding = "protobuf"
	JSON     Encoding = "json"
)

const contentTypeHeader = "content-type"

var byteOrderMark = []byte("\ufeff")

// ContentType is the encoding's media type.
func (e Encoding) ContentType() string {
	if e == JSON {
		return "application/json"
	}
	return "application/x-protobuf"
}

// Headers returns the headers that announce the encoding.
func (e Encoding) Headers() []kgo.RecordHeader {
	return []kgo.RecordHeader{{Key: contentTypeHeader, Value: []byte(e.ContentType())}}
}

// Marshal encodes a value. The JSON form is one line, with the field names of the .proto files.
func (e Encoding) Marshal(m proto.Message) ([]byte, error) { return e.Append([]byte{}, m) }

// Append is Marshal to the end of a buffer.
func (e Encoding) Append(to []byte, m proto.Message) ([]byte, error) {
	if e != JSON {
		return proto.MarshalOptions{}.MarshalAppend(to, m)
	}
	// Default values are written out so that "exists":false can be seen, and found with grep.
	spaced, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	if err != nil {
		return nil, err
	}
	// protojson varies its spacing from build to build.
	compact := bytes.NewBuffer(to)
	err = json.Compact(compact, spaced)
	return compact.Bytes(), err
}

// SetMap gives a message, which is only going to be encoded, the map of the given number. For
// protobuf it encodes the entries at once, since the library would allocate for each.
func (e Encoding) SetMap(m proto.Message, number protowire.Number, field *map[string]string, entries iter.Seq2[string, string]) {
	if e == JSON {
		*field = maps.Collect(entries)
		return
	}
	const typicalNode = 1792
	wire := m.ProtoReflect().GetUnknown()
	if wire == nil {
		wire = make([]byte, 0, typicalNode)
	}
	for key, value := range entries {
		wire = appendEntry(wire, number, key, value)
	}
	m.ProtoReflect().SetUnknown(wire)
}

// EncodingOf reads a record's header, or without one looks at its value.
func EncodingOf(r *kgo.Record) (Encoding, error) {
	for _, h := range r.Headers {
		if h.Key == contentTypeHeader && string(h.Value) == Protobuf.ContentType() {
			return Protobuf, nil
		}
		if !strings.EqualFold(h.Key, contentTypeHeader) {
			continue
		}
		mediaType, _, _ := strings.Cut(strings.ToLower(string(h.Value)), ";")
		switch strings.TrimSpace(mediaType) {
		case "application/json":
			return JSON, nil
		case "application/x-protobuf", "application/protobuf":
			return Protobuf, nil
		}
		return "", fmt.Errorf("content-type %.64q is neither %s nor %s", h.Value, JSON.ContentType(), Protobuf.ContentType())
	}
	// Protobuf can start with a newline and a brace too: field 1, of 123 bytes.
	text := bytes.TrimPrefix(r.Value, byteOrderMark)
	if bytes.HasPrefix(bytes.TrimLeft(text, " \t\r"), []byte("{")) || json.Valid(text) {
		return JSON, nil
	}
	return Protobuf, nil
}

// Unmarshal decodes a record's value in either encoding, with its text cleaned as by Decode.
func Unmarshal(r *kgo.Record, m proto.Message, depth Depth) error {
	if len(r.Value) == 0 {
		return errors.New("the record has no value")
	}
	encoding, err := EncodingOf(r)
	if err != nil {
		return err
	}
	if encoding == Protobuf {
		return Decode(r.Value, m, depth)
	}
	text := bytes.ToValidUTF8(bytes.TrimPrefix(r.Value, byteOrderMark), []byte(Replacement))
	// Unknown fields may come from a newer release.
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, m); err != nil {
		return fmt.Errorf("not a %s in JSON: %.300s", m.ProtoReflect().Descriptor().Name(), err.Error())
	}
	if !bytes.Contains(text, []byte(`\u0000`)) {
		return nil
	}
	wire, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return Decode(wire, m, depth)
}

// Timestamp converts a time, leaving the zero time unset.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// TimeOf is the reverse of Timestamp.
func TimeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}
