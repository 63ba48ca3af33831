package record

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/tidwall/pretty"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/jsonmap"
	"example.com/muster/services/internal/base/safetext"
)

// A node's labels and resources are set aside while protojson does the rest of its record. These are
// their paths in JSON, in the order of mapsOf.
var (
	pathsInChange = []string{"node.labels", "node.allocatable", "node.capacity"}
	pathsInReport = []string{
		"message.update_node.label_fields", "message.update_node.allocatable_fields", "message.update_node.capacity_fields",
	}
)

func pathsOf(m proto.Message) []string {
	switch m.(type) {
	case *musterv1.NodeChange:
		return pathsInChange
	case *musterv1.Report:
		return pathsInReport
	}
	return nil
}

// mapsOf is nil for a record that describes no node.
func mapsOf(m proto.Message) []*map[string]string {
	if change, _ := m.(*musterv1.NodeChange); change.GetNode() != nil {
		node := change.GetNode()
		return []*map[string]string{&node.Labels, &node.Allocatable, &node.Capacity}
	}
	if report, _ := m.(*musterv1.Report); report.GetMessage().GetUpdateNode() != nil {
		node := report.GetMessage().GetUpdateNode()
		return []*map[string]string{&node.LabelFields, &node.AllocatableFields, &node.CapacityFields}
	}
	return nil
}

// withoutNodeMaps returns a copy of a record that describes a node.
func withoutNodeMaps(m proto.Message) proto.Message {
	m = shallowCopy(m)
	switch m := m.(type) {
	case *musterv1.NodeChange:
		m.Node = shallowCopy(m.GetNode())
	case *musterv1.Report:
		message := shallowCopy(m.GetMessage())
		message.Body = &operatorpb.ListenerMessage_UpdateNode{UpdateNode: shallowCopy(message.GetUpdateNode())}
		m.Content = &musterv1.Report_Message{Message: message}
	}
	for _, field := range mapsOf(m) {
		*field = nil
	}
	return m
}

func appendJSON(to []byte, m proto.Message) ([]byte, error) {
	aside := mapsOf(m)
	if aside != nil {
		m = withoutNodeMaps(m)
	}
	// Default values are written out so that "exists":false can be seen, and found with grep.
	spaced, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	if err != nil {
		return nil, err
	}
	// protojson varies its spacing from build to build.
	text := string(pretty.UglyInPlace(spaced))
	// The labels go last, so that they are not searched for the others.
	for i := len(aside) - 1; i >= 0; i-- {
		text = jsonmap.Fill(text, pathsOf(m)[i], *aside[i])
	}
	return append(to, text...), nil
}

func decodeJSON(value []byte, m proto.Message, depth depth) error {
	text := strings.ToValidUTF8(string(bytes.TrimPrefix(value, byteOrderMark)), safetext.Replacement)
	if strings.Contains(text, `\u0000`) {
		return decodeThroughWire(text, m, depth)
	}
	rest := text
	var aside [3]map[string]string
	for i, path := range pathsOf(m) {
		if depth == withoutMaps {
			rest = jsonmap.Drop(rest, path)
		} else {
			aside[i], rest = jsonmap.Cut(rest, path)
		}
	}
	if unmarshalJSON(rest, m) != nil {
		// The error should give its position in the record as it was written.
		return unmarshalJSON(text, m)
	}
	for i, field := range mapsOf(m) {
		if aside[i] != nil {
			*field = aside[i]
		}
	}
	return nil
}

// decodeThroughWire has the text cleaned as that of protobuf is.
func decodeThroughWire(text string, m proto.Message, depth depth) error {
	if err := unmarshalJSON(text, m); err != nil {
		return err
	}
	wire, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return decode(wire, m, depth)
}

func unmarshalJSON(text string, m proto.Message) error {
	// Unknown fields may come from a newer release.
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(text), m); err != nil {
		return fmt.Errorf("not a %s in JSON: %.300s", m.ProtoReflect().Descriptor().Name(), err.Error())
	}
	return nil
}
