package intake

import (
	"testing"

	"google.golang.org/protobuf/proto"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
)

func FuzzUUIDOf(f *testing.F) {
	f.Add([]byte("\x0a\x02id\x12\x01t"))
	f.Add([]byte("\x0a\x01a\x0a\x01b"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		uuid := uuidOf(wire)
		var decoded operatorpb.ListenerMessage
		if proto.Unmarshal(wire, &decoded) == nil && len(decoded.GetUuid()) < 1<<10 && uuid != safetext.Clean(decoded.GetUuid()) {
			t.Errorf("found %q, want %q", uuid, decoded.GetUuid())
		}
		if _, err := proto.Marshal(&operatorpb.AckMessage{AckUuid: uuid}); err != nil {
			t.Errorf("%q cannot be acked: %v", uuid, err)
		}
	})
}
