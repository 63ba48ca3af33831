package record

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/registry"
)

// DecodeReport reads a record of an input topic. Its result depends on nothing but its arguments, so a
// record means the same whenever it is read.
func DecodeReport(topic registry.Topic, r *kgo.Record, maxAhead time.Duration) (report.Report, error) {
	var value musterv1.Report
	if err := Unmarshal(r, &value); err != nil {
		return report.Report{}, err
	}
	received := r.Timestamp
	if at := value.GetReceivedAt(); isTime(at) && at.AsTime().Before(r.Timestamp.Add(maxAhead)) {
		received = at.AsTime()
	}
	decoded := report.Report{
		Backend:   cmp.Or(value.GetBackend(), fleet.BackendOf(string(r.Key))),
		Message:   value.GetMessage(),
		Contact:   value.GetContact(),
		Heartbeat: value.GetGatewayHeartbeat(),
		Gap:       value.GetGap(),
	}
	own, _ := report.ParseTime(decoded.Message.GetTimestamp())
	madeAt := own
	if at := value.GetDating().GetTime(); isTime(at) {
		madeAt = at.AsTime()
	}
	decoded.Stamp = report.NewStamp(madeAt, received, maxAhead)
	decoded.Doubted = value.GetDating().GetDoubted()
	decoded.SecondCopy = value.GetDating().GetSecondCopy()
	decoded.ByReceipt, decoded.Opening = value.GetDating().GetByReceipt(), value.GetDating().GetOpening()
	decoded.Restamped = !decoded.Time.Equal(own) && !decoded.SecondCopy && !decoded.ByReceipt

	report.RepairRun(decoded.Message)
	home, err := decoded.Check()
	isNotice := decoded.Gap != nil && slices.Contains(report.NoticeTopics(registry.Topic(decoded.Gap.GetTopic())), topic)
	if err == nil && home != topic && !isNotice {
		err = fmt.Errorf("this kind of report belongs on the %s topic, not %s", home, topic)
	}
	return decoded, err
}

// isTime refuses Go's zero time too, to the microsecond. It would be stored as NULL, which no retry could cure.
func isTime(t *timestamppb.Timestamp) bool {
	return t.IsValid() && !t.AsTime().Truncate(time.Microsecond).IsZero()
}

// ErrUnreadable marks a record that was found to be damaged only when the rest of it was decoded.
var ErrUnreadable = errors.New("the record cannot be read")

// DecodeNodeChange reads and checks a record of node-changes. The node's description is decoded only
// if the reader asks for it, as most do not.
func DecodeNodeChange(r *kgo.Record) (fleet.NodeChange, error) {
	var partial musterv1.NodeChange
	if err := unmarshal(r, &partial, withoutMaps); err != nil {
		return fleet.NodeChange{}, err
	}
	if removal := partial.GetRemoval(); removal != nil && !isTime(removal.GetTime()) {
		return fleet.NodeChange{}, errors.New("the removal has no valid time")
	}
	change := fleet.NodeChangeOf(&partial)
	change.Whole = func() (*musterv1.NodeChange, error) {
		var whole musterv1.NodeChange
		if err := Unmarshal(r, &whole); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		return &whole, nil
	}
	return change, cmp.Or(report.CheckName("backend", change.Backend), report.CheckName("hostname", change.Hostname))
}

// DecodeTaskChange reads and checks a record of task-changes.
func DecodeTaskChange(r *kgo.Record) (*musterv1.TaskChange, error) {
	var change musterv1.TaskChange
	if err := Unmarshal(r, &change); err != nil {
		return nil, err
	}
	task := change.GetTask()
	for _, t := range []*timestamppb.Timestamp{task.GetPlacedAt(), task.GetStartedAt(), task.GetFinishedAt()} {
		if t != nil && !isTime(t) {
			return nil, errors.New("the task's start or finish is not a valid time")
		}
	}
	return &change, cmp.Or(report.CheckName("backend", task.GetBackend()), report.CheckName("task_uuid", task.GetTaskUuid()))
}

// DecodeDeviceChange reads and checks a record of device-changes.
func DecodeDeviceChange(r *kgo.Record) (*musterv1.DeviceChange, error) {
	var change musterv1.DeviceChange
	if err := Unmarshal(r, &change); err != nil {
		return nil, err
	}
	for _, fault := range change.GetFaults() {
		if end := fault.GetEndedAt(); !isTime(fault.GetBeganAt()) || (end != nil && !isTime(end)) {
			return nil, errors.New("a fault's start or end is not a valid time")
		}
	}
	return &change, cmp.Or(report.CheckName("backend", change.GetBackend()), report.CheckName("hostname", change.GetHostname()))
}
