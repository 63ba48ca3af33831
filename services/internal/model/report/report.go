// Package report checks and dates what agents send. The gateway and the consumers share it, since
// anyone may have written a record.
package report

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/internal/storage/record"
)

// A Report is a record of an input topic that has passed every check.
type Report struct {
	Backend string
	Stamp
	// Restamped says that the time of receipt has replaced the message's own.
	Restamped bool

	// One of these is set. Read a node's labels with record.LabelsOf.
	Message   *operatorpb.ListenerMessage
	Contact   *musterv1.Contact
	Heartbeat *musterv1.GatewayHeartbeat
	Gap       *musterv1.Gap
}

// Decode reads a record of an input topic. Its result depends on nothing but its arguments, so a
// record means the same whenever it is read.
func Decode(topic kafka.Topic, r *kgo.Record, maxAhead time.Duration) (Report, error) {
	var value musterv1.Report
	if err := record.Unmarshal(r, &value, record.LabelsEncoded); err != nil {
		return Report{}, err
	}
	received := r.Timestamp
	if at := value.GetReceivedAt(); at.IsValid() && at.AsTime().Before(r.Timestamp.Add(maxAhead)) {
		received = at.AsTime()
	}
	report := Report{
		Backend:   cmp.Or(value.GetBackend(), record.BackendOf(string(r.Key))),
		Message:   value.GetMessage(),
		Contact:   value.GetContact(),
		Heartbeat: value.GetGatewayHeartbeat(),
		Gap:       value.GetGap(),
	}
	report.Stamp, report.Restamped = NewStamp(report.Message.GetTimestamp(), received, maxAhead)

	home, err := report.check()
	if err == nil && home != topic {
		err = fmt.Errorf("this kind of report belongs on the %s topic, not %s", home, topic)
	}
	return report, err
}

func (r Report) check() (home kafka.Topic, err error) {
	switch {
	case r.Heartbeat != nil:
		if interval := r.Heartbeat.GetInterval().AsDuration(); interval <= 0 || interval > time.Hour {
			return "", errors.New("a gateway heartbeat needs an interval of up to an hour")
		}
		return kafka.Backends, CheckName("run_id", r.Heartbeat.GetRunId())
	case r.Gap != nil:
		return kafka.Backends, CheckName("topic", r.Gap.GetTopic())
	case r.Contact != nil:
		return kafka.Backends, CheckName("backend", r.Backend)
	case r.Message == nil:
		return "", errors.New(`the record holds no message; expected {"backend": ..., "message": {...}}`)
	}
	home, _, err = Route(r.Backend, r.Message)
	return home, cmp.Or(CheckName("backend", r.Backend), err)
}
