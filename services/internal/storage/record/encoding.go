// Package record turns messages into the keys and values of Kafka records, and back.
package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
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
	if e == JSON {
		return appendJSON(to, m)
	}
	if change, ok := m.(*musterv1.NodeChange); ok {
		m = withMapsEncoded(change)
	}
	return proto.MarshalOptions{}.MarshalAppend(to, m)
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
func Unmarshal(r *kgo.Record, m proto.Message) error { return unmarshal(r, m, withMaps) }

func unmarshal(r *kgo.Record, m proto.Message, depth depth) error {
	if len(r.Value) == 0 {
		return errors.New("the record has no value")
	}
	encoding, err := EncodingOf(r)
	if err != nil {
		return err
	}
	if encoding == Protobuf {
		return decode(r.Value, m, depth)
	}
	return decodeJSON(r.Value, m, depth)
}
