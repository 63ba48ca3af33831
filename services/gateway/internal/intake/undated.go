package intake

import (
	"time"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/clocks"
	"example.com/muster/services/internal/storage/record"
)

// PrepareUndated is Prepare for a protocol that has no times, so that no clock needs following.
// opening is as in the proto message Dating.
func (in *Intake) PrepareUndated(backend string, message *operatorpb.ListenerMessage, opening bool) Message {
	wire, err := proto.Marshal(message)
	if err != nil {
		return in.PrepareUnreadable(backend, wire, err)
	}
	m := clocks.Message{UUID: message.GetUuid(), Received: in.clock.next(time.Now()), Wire: wire}
	in.presence.RecordMessage(backend, m.Received, clocks.Dating{Time: m.Received})
	return in.wrap(backend, m, func(string) *musterv1.Dating {
		// Consumers know a repeated log line or event by itself. There are so many that they would crowd out the other receipts.
		if message.GetLogging() != nil || message.GetPodEvent() != nil {
			return nil
		}
		return &musterv1.Dating{ByReceipt: true, Opening: opening}
	})
}

// PrepareUnreadable makes a dead letter of bytes that are no message.
func (in *Intake) PrepareUnreadable(backend string, data []byte, cause error) Message {
	return Message{backend: backend, record: in.cluster.NewRecord("", backend, data, record.JSON), invalid: cause}
}
