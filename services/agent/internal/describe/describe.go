// Package describe reduces Kubernetes objects to what the agent reports. It is pure. What it returns
// is small and does not keep the object alive, since the agent keeps one for every pod.
package describe

import (
	"time"
	"unique"

	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/base/safetext"
)

// maxTextBytes is where Kubernetes cuts a termination message.
const maxTextBytes = 4 << 10

// cleanText makes free text fit for protobuf, which refuses the half characters that kubelets leave when they cut.
func cleanText(s string) string { return safetext.Shorten(safetext.Clean(s), maxTextBytes) }

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

// pack encodes a body. That takes a fraction of the memory, and equal bodies give equal strings.
func pack(body proto.Message) string {
	packed, _ := proto.MarshalOptions{Deterministic: true}.Marshal(body) // Only invalid UTF-8 fails, and cleanText has removed it.
	return string(packed)
}

func unpack[M proto.Message](packed string, body M) M {
	_ = proto.Unmarshal([]byte(packed), body) // pack wrote it.
	return body
}

func withDetail(what, detail string) string {
	if what == "" || detail == "" {
		return what + detail
	}
	return what + ": " + detail
}

// isSet says whether a handle has a value. Handles let the many pods that are alike share one copy.
func isSet[T comparable](handle unique.Handle[T]) bool { return handle != unique.Handle[T]{} }
