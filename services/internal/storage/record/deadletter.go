package record

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fleet"
)

const (
	// keptBytes lets a dead letter fit, in either encoding, a topic with Kafka's default limit.
	keptBytes = 256 << 10
	// shortBytes is what is kept of a record that Kafka has already refused for its size.
	shortBytes = 1 << 10
	keyBytes   = 1 << 10
)

// DeadLetter describes a record that service cannot use, and returns the key to file it under.
func DeadLetter(service string, r *kgo.Record, cause error) (key string, letter *musterv1.DeadLetter) {
	letter = &musterv1.DeadLetter{
		Reason:  safetext.Shorten(safetext.Clean(cause.Error()), 1<<10),
		Service: service,
		Time:    timestamppb.Now(),
		Value:   r.Value[:min(len(r.Value), keptBytes)],
		Size:    int64(len(r.Value)),
	}
	if encoding, err := EncodingOf(r); err == nil {
		letter.ContentType = encoding.ContentType()
	}
	key = safetext.Shorten(safetext.Clean(string(r.Key)), keyBytes)
	letter.Backend = fleet.BackendOf(key)
	return key, letter
}

// Abridge cuts a dead letter down to what any topic takes.
func Abridge(letter *musterv1.DeadLetter) {
	letter.Value = bytes.Clone(letter.Value[:min(len(letter.Value), shortBytes)])
}
