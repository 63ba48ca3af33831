package record

import (
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xmaps"
)

// Field numbers of NodeState.
const labelsField, allocatableField, capacityField = 6, 8, 9

// withMapsEncoded returns a copy of the change that marshals to the same message, but faster: the
// library would allocate for each entry of a map. The copy holds its node's maps as encoded unknown
// fields, so it is good for nothing but marshalling.
func withMapsEncoded(change *musterv1.NodeChange) *musterv1.NodeChange {
	if change.GetNode() == nil {
		return change
	}
	const typicalNode = 1792
	node := shallowCopy(change.GetNode())
	wire := append(make([]byte, 0, typicalNode), node.ProtoReflect().GetUnknown()...)
	wire = appendMap(wire, labelsField, node.GetLabels())
	wire = appendMap(wire, allocatableField, node.GetAllocatable())
	wire = appendMap(wire, capacityField, node.GetCapacity())
	node.Labels, node.Allocatable, node.Capacity = nil, nil, nil
	node.ProtoReflect().SetUnknown(wire)

	change = shallowCopy(change)
	change.Node = node
	return change
}

// shallowCopy shares the message's lists and maps. proto.Clone would copy each of their entries, and
// protoreflect's Range and Set take a twentieth of node-state's CPU.
func shallowCopy[M proto.Message](m M) M {
	from := reflect.ValueOf(m).Elem()
	to := reflect.New(from.Type())
	for i := range from.NumField() {
		// The unexported fields are the library's own state.
		if field := to.Elem().Field(i); field.CanSet() {
			field.Set(from.Field(i))
		}
	}
	copied := to.Interface().(M)
	copied.ProtoReflect().SetUnknown(m.ProtoReflect().GetUnknown())
	return copied
}

// appendMap keeps to one order. In Go's random order, a batch of changes would compress far worse.
func appendMap(to []byte, field protowire.Number, entries map[string]string) []byte {
	for key, value := range xmaps.ShortestFirst(entries) {
		to = appendEntry(to, field, key, value)
	}
	return to
}

func appendEntry(to []byte, field protowire.Number, key, value string) []byte {
	const keyTag, valueTag = 1<<3 | byte(protowire.BytesType), 2<<3 | byte(protowire.BytesType)
	size := 2 + protowire.SizeBytes(len(key)) + protowire.SizeBytes(len(value))
	to = protowire.AppendTag(to, field, protowire.BytesType)
	to = protowire.AppendVarint(to, uint64(size))
	to = protowire.AppendString(append(to, keyTag), key)
	return protowire.AppendString(append(to, valueTag), value)
}
