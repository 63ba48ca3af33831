package sender

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	operatorpb "example.com/muster/proto/operator"
)

// NewUUID returns a random version 4 uuid as OSMO writes it: 32 hex digits with no dashes.
func NewUUID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return formatUUID(id, 4)
}

// DeriveUUID returns a uuid in the form of NewUUID that depends on parts alone.
func DeriveUUID(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return formatUUID([16]byte(sum[:16]), 8)
}

func formatUUID(id [16]byte, version byte) string {
	id[6] = id[6]&0x0f | version<<4
	id[8] = id[8]&0x3f | 0x80
	return hex.EncodeToString(id[:])
}

// Timestamp writes t as OSMO does: in UTC with no zone, to the microsecond.
func Timestamp(t time.Time) string {
	return t.UTC().Format("2006-01-02T15:04:05.999999")
}

// PreciseTime writes t as agents and gateways tell each other their clocks. Clock.Observe reads it.
func PreciseTime(t time.Time) string {
	return t.UTC().Truncate(time.Microsecond).Format(time.RFC3339Nano)
}

// Heartbeat is the message that either side sends at time t on the stream of condition rules.
func Heartbeat(t time.Time) *operatorpb.HeartbeatMessage {
	return &operatorpb.HeartbeatMessage{Time: t.UTC().Format(time.RFC3339), PreciseTime: PreciseTime(t)}
}

// A Stamper gives strictly rising timestamps, so that the order of reports survives any order of
// arrival. The zero value is ready to use, by one goroutine.
type Stamper struct {
	last time.Time
}

// Stamp returns the timestamp of t, or that of a microsecond after the last one if that is later.
func (s *Stamper) Stamp(t time.Time) string {
	t = t.Truncate(time.Microsecond)
	if !t.After(s.last) {
		t = s.last.Add(time.Microsecond)
	}
	s.last = t
	return Timestamp(t)
}
