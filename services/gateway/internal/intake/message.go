package intake

import (
	"cmp"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// Field numbers that are written or read without the generated code.
const (
	uuidField          = 1 // of ListenerMessage
	reportMessageField = 3 // of Report
)

// A Message has been checked and made into a record.
type Message struct {
	backend, uuid string
	topic         registry.Topic
	record        *kgo.Record
	inventory     bool
	// invalid is why the record must go to dead-letters instead of its topic.
	invalid error
}

// MustNotOvertake says whether a stream must wait for its earlier messages before it starts this one.
// An inventory is compared with the reports that are in Kafka before it. A record that is large
// enough to travel alone could arrive ahead of the smaller ones.
func (m Message) MustNotOvertake() bool {
	return m.invalid == nil && (m.inventory || kafka.TravelsAlone(m.record))
}

// Prepare stamps and checks an encoded ListenerMessage.
func (in *Intake) Prepare(backend string, wire []byte) Message {
	received := in.clock.next(time.Now())
	envelope := &musterv1.Report{Backend: backend, ReceivedAt: timestamppb.New(received)}
	routing, invalid := route(backend, wire)
	encoding := in.cluster.Encoding
	if routing.Decoded {
		in.presence.RecordMessage(backend, routing.Timestamp, received, in.maxAhead)
	} else {
		// Only protobuf can carry the bytes as they came.
		encoding = record.Protobuf
	}
	value, err := encode(envelope, wire, encoding)
	if err != nil {
		invalid = cmp.Or(invalid, err)
		encoding = record.Protobuf
		value, _ = encode(envelope, wire, encoding) // A checked backend's name and a time always encode.
	}
	m := Message{backend: backend, uuid: uuidOf(wire), topic: routing.Topic, inventory: routing.IsInventory, invalid: invalid}
	m.record = in.cluster.NewRecord(m.topic, routing.Key, value, encoding)
	m.record.Timestamp = received
	return m
}

func route(backend string, wire []byte) (record.Routing, error) {
	if len(wire) > report.MaxMessageBytes {
		err := fmt.Errorf("the message is %d bytes long; the limit is %d (4 MiB)", len(wire), report.MaxMessageBytes)
		return record.Routing{Key: backend}, err
	}
	return record.RouteMessage(backend, wire)
}

// encode returns the envelope with the message inside it.
func encode(envelope *musterv1.Report, wire []byte, encoding record.Encoding) ([]byte, error) {
	if encoding == record.JSON {
		var decoded operatorpb.ListenerMessage
		if err := record.Decode(wire, &decoded); err != nil {
			return nil, err
		}
		filled := proto.CloneOf(envelope)
		filled.Content = &musterv1.Report_Message{Message: &decoded}
		return encoding.Marshal(filled)
	}
	const framing = 32
	value := make([]byte, 0, len(envelope.GetBackend())+len(wire)+framing)
	value, err := proto.MarshalOptions{}.MarshalAppend(value, envelope)
	value = protowire.AppendTag(value, reportMessageField, protowire.BytesType)
	return protowire.AppendBytes(value, wire), err
}

// uuidOf finds the uuid even in a message that is damaged further on: without an ack that names
// it, the message would hold a place in the client's window for ever.
func uuidOf(wire []byte) string {
	const longest = 64 << 10
	var uuid []byte
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			break
		}
		if number == uuidField && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(wire)
			uuid, _ = protowire.ConsumeBytes(wire[tagSize:])
		}
		wire = wire[size:]
	}
	return safetext.Clean(string(uuid[:min(len(uuid), longest)]))
}
