// Package report checks and dates what agents send. The gateway and the consumers share it, since
// anyone may have written a record.
package report

import (
	"cmp"
	"errors"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/registry"
)

// OpeningMessages is how many of a socket's first messages may be resends. OSMO's listener leaves at most 100
// unacknowledged, unless it is told otherwise.
const OpeningMessages = 1000

// A Report is a record of an input topic that has passed every check.
type Report struct {
	Backend string
	Stamp
	// Restamped says that the time is not the message's own, so a resend may have another.
	Restamped bool
	// Doubted says that the agent's clock may have just been set back, so the report may be as new
	// as its receipt.
	Doubted bool
	// SecondCopy says that the report came before with too early a time. It is not a resend.
	SecondCopy bool
	// ByReceipt says that the report's protocol has no times, so that only its uuid shows a resend.
	// Opening says that such a report was among the first on its connection.
	ByReceipt, Opening bool

	// One of these is set.
	Message   *operatorpb.ListenerMessage
	Contact   *musterv1.Contact
	Heartbeat *musterv1.GatewayHeartbeat
	Gap       *musterv1.Gap
}

// NoLaterThan is the latest time at which the report may have been made.
func (r Report) NoLaterThan() time.Time {
	if r.Doubted {
		return r.Received
	}
	return r.Time
}

// Check refuses a report that cannot be used, and says which topic it belongs on.
func (r Report) Check() (home registry.Topic, err error) {
	switch {
	case r.Heartbeat != nil:
		if interval := r.Heartbeat.GetInterval().AsDuration(); interval <= 0 || interval > time.Hour {
			return "", errors.New("a gateway heartbeat needs an interval of up to an hour")
		}
		return registry.BackendsTopic, CheckName("run_id", r.Heartbeat.GetRunId())
	case r.Gap != nil:
		return registry.BackendsTopic, CheckName("topic", r.Gap.GetTopic())
	case r.Contact != nil:
		return registry.BackendsTopic, CheckName("backend", r.Backend)
	case r.Message == nil:
		return "", errors.New(`the record holds no message; expected {"backend": ..., "message": {...}}`)
	}
	home, _, err = Route(r.Backend, r.Message)
	return home, cmp.Or(CheckName("backend", r.Backend), err)
}
