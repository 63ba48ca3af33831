package record

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Replacement stands in for what PostgreSQL cannot store as text: NUL and invalid UTF-8.
const Replacement = "\ufffd"

// Depth says how much of a message the reader needs.
type Depth bool

const (
	// Whole decodes everything.
	Whole Depth = true
	// WithoutMaps may leave maps empty. Building a node's labels is most of the cost of decoding it.
	WithoutMaps Depth = false
)

// Decode reads protobuf. Unlike proto.Unmarshal it does not refuse a message for a bad byte in
// its text, and it returns only text that PostgreSQL can store.
func Decode(wire []byte, m proto.Message, depth Depth) error {
	descriptor := m.ProtoReflect().Descriptor()
	room := len(wire)
	if depth == WithoutMaps {
		room = min(room, 256)
	}
	cleaned, err := appendCleaned(make([]byte, 0, room), wire, descriptor, depth)
	if err == nil {
		err = proto.Unmarshal(cleaned, m)
	}
	if err != nil {
		return fmt.Errorf("not a %s in protobuf: %w", descriptor.Name(), err)
	}
	return nil
}

// appendCleaned copies a message's known fields. None of our messages contains itself, so the
// schema bounds the recursion.
func appendCleaned(out, wire []byte, message protoreflect.MessageDescriptor, depth Depth) ([]byte, error) {
	fields := message.Fields()
	for len(wire) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(wire)
		if tagSize < 0 {
			return nil, protowire.ParseError(tagSize)
		}
		valueSize := protowire.ConsumeFieldValue(number, kind, wire[tagSize:])
		if valueSize < 0 {
			return nil, protowire.ParseError(valueSize)
		}
		whole := wire[:tagSize+valueSize]
		wire = wire[len(whole):]

		field := fields.ByNumber(number)
		if field == nil || (depth == WithoutMaps && field.IsMap()) {
			continue
		}
		if kind != protowire.BytesType {
			out = append(out, whole...)
			continue
		}
		value, _ := protowire.ConsumeBytes(whole[tagSize:])
		switch {
		case field.Kind() == protoreflect.MessageKind:
			out = append(out, whole[:tagSize]...)
			start := len(out)
			var err error
			if out, err = appendCleaned(out, value, field.Message(), depth); err != nil {
				return nil, err
			}
			var length [10]byte
			out = slices.Insert(out, start, protowire.AppendVarint(length[:0], uint64(len(out)-start))...)
		case field.Kind() == protoreflect.StringKind && (bytes.IndexByte(value, 0) >= 0 || !utf8.Valid(value)):
			out = protowire.AppendString(append(out, whole[:tagSize]...), CleanText(string(value)))
		default:
			out = append(out, whole...)
		}
	}
	return out, nil
}

// CleanText replaces what PostgreSQL cannot store.
func CleanText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, Replacement), "\x00", Replacement)
}

// Shorten cuts text to at most limit bytes, ending in an ellipsis if anything was cut.
func Shorten(text string, limit int) string {
	const ellipsis = "…"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
