package intake

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// uuidField is its number in ListenerMessage.
const uuidField = 1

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
	wrapped, invalid := record.Wrap(backend, received, wire, in.cluster.Encoding)
	if wrapped.Decoded {
		in.presence.RecordMessage(backend, wrapped.Timestamp, received, in.maxAhead)
	}
	r := in.cluster.NewRecord(wrapped.Topic, wrapped.Key, wrapped.Value, wrapped.Encoding)
	r.Timestamp = received
	return Message{
		backend:   backend,
		uuid:      uuidOf(wire),
		topic:     wrapped.Topic,
		record:    r,
		inventory: wrapped.IsInventory,
		invalid:   invalid,
	}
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
