// Package describe boils Kubernetes objects down to what the agent reports. It is pure, and what it
// returns is small and keeps no hold on the object.
package describe

import (
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/base/safetext"
)

// maxTextBytes is where Kubernetes cuts a termination message.
const maxTextBytes = 4 << 10

// text makes free text fit for protobuf, which refuses the half characters that kubelets leave when they cut.
func text(s string) string { return safetext.Shorten(safetext.Clean(s), maxTextBytes) }

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

// pack encodes a body. That takes a fraction of the memory, and equal bodies give equal strings.
func pack(body proto.Message) string {
	packed, _ := proto.MarshalOptions{Deterministic: true}.Marshal(body) // Only invalid UTF-8 fails, and text has removed it.
	return string(packed)
}

func unpack[M proto.Message](packed string, body M) M {
	_ = proto.Unmarshal([]byte(packed), body) // pack wrote it.
	return body
}
