// Package deadletters lists, opens and retries dead letters. The API does so for its callers, and the CLI by itself
// when it is given Kafka's address, so the two give the same answers.
package deadletters

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// A letter is a record of the dead-letters topic.
type letter struct {
	*musterv1.DeadLetter
	// id is PARTITION:OFFSET.
	id, key string
	// encoding is that of the letter's own record. A retry is written in it too.
	encoding record.Encoding
}

// letterOf decodes a record. If that fails, the letter has only the record's time, and the error as its reason.
func letterOf(r *kgo.Record) letter {
	decoded := &musterv1.DeadLetter{}
	if err := record.Unmarshal(r, decoded); err != nil {
		decoded = &musterv1.DeadLetter{Reason: err.Error(), Time: times.ToProto(r.Timestamp)}
	}
	encoding, _ := record.EncodingOf(r) // The zero value is protobuf.
	return letter{
		DeadLetter: decoded,
		id:         fmt.Sprintf("%d:%d", r.Partition, r.Offset),
		key:        safetext.Clean(string(r.Key)),
		encoding:   encoding,
	}
}

func (l letter) summary() *musterv1.DeadLetterSummary {
	s := &musterv1.DeadLetterSummary{
		Id:      l.id,
		Time:    l.GetTime(),
		Service: l.GetService(),
		Backend: l.GetBackend(),
		Key:     l.key,
		Reason:  safetext.Clean(l.GetReason()),
		Size:    l.GetSize(),
	}
	if o := l.GetOrigin(); o != nil {
		s.Origin = fmt.Sprintf("%s/%d:%d", o.GetTopic(), o.GetPartition(), o.GetOffset())
	}
	return s
}

// shortened says whether the letter holds only the start of the value.
func (l letter) shortened() bool { return int64(len(l.GetValue())) < l.GetSize() }

// original is the record that the letter is about, as far as the letter holds it.
func (l letter) original() *kgo.Record {
	r := &kgo.Record{Key: []byte(l.key), Value: l.GetValue(), Timestamp: l.GetTime().AsTime()}
	for _, encoding := range []record.Encoding{record.JSON, record.Protobuf} {
		if l.GetContentType() == encoding.ContentType() {
			r.Headers = encoding.Headers()
		}
	}
	return r
}

// report decodes the value.
func (l letter) report() (*musterv1.Report, error) {
	if l.shortened() {
		return nil, fmt.Errorf("it was shortened to %d of its %d bytes", len(l.GetValue()), l.GetSize())
	}
	for _, topic := range []registry.Topic{registry.NodeChangesTopic, registry.TaskChangesTopic} {
		if strings.HasSuffix(l.GetOrigin().GetTopic(), string(topic)) {
			return nil, fmt.Errorf("it is a %s, not a report; `muster republish` writes those again", strings.TrimSuffix(string(topic), "s"))
		}
	}
	if strings.HasSuffix(l.GetOrigin().GetTopic(), string(registry.DeviceChangesTopic)) {
		return nil, errors.New("it is a device-change, not a report; devices writes a node's faults again when they change, and daily")
	}
	var r musterv1.Report
	if err := record.Unmarshal(l.original(), &r); err != nil {
		return nil, err
	}
	// Unknown fields are ignored, so any JSON object decodes, and all that it said would be hidden.
	if proto.Size(&r) == 0 {
		return nil, errors.New("it has none of the fields of a report")
	}
	return &r, nil
}

// Get returns one dead letter with its value, or inspect.ErrNotFound.
func Get(ctx context.Context, in *inspect.Inspector, id string) (*musterv1.GetDeadLetterResponse, error) {
	l, err := find(ctx, in, id)
	if err != nil {
		return nil, err
	}
	resp := &musterv1.GetDeadLetterResponse{DeadLetter: l.summary(), Shortened: l.shortened()}
	var encoded []byte
	report, err := l.report()
	if err == nil {
		encoded, err = record.JSON.Marshal(report)
	}
	if err != nil {
		resp.UnreadableBecause, resp.Value = safetext.Clean(err.Error()), l.GetValue()
	}
	resp.ReportJson = string(encoded)
	return resp, nil
}

func find(ctx context.Context, in *inspect.Inspector, id string) (letter, error) {
	before, after, _ := strings.Cut(id, ":")
	index, indexErr := strconv.ParseInt(before, 10, 32)
	offset, offsetErr := strconv.ParseInt(after, 10, 64)
	if indexErr != nil || offsetErr != nil {
		return letter{}, fmt.Errorf("dead letter %.64q was %w: an id is PARTITION:OFFSET, as in the list", id, inspect.ErrNotFound)
	}
	p := inspect.Partition{Topic: in.Cluster.Name(registry.DeadLettersTopic), Index: int32(index)}
	r, err := recordAt(ctx, in, p, offset)
	if err != nil {
		return letter{}, err
	}
	return letterOf(r), nil
}

// recordAt returns one record, or inspect.ErrNotFound.
func recordAt(ctx context.Context, in *inspect.Inspector, p inspect.Partition, offset int64) (*kgo.Record, error) {
	spans, err := in.Spans(ctx, time.Time{}, p.Topic)
	if err != nil {
		return nil, err
	}
	var found *kgo.Record
	if held := spans[p]; held.First <= offset && offset < held.End {
		one := map[inspect.Partition]inspect.Span{p: {First: offset, End: offset + 1}}
		err = in.Read(ctx, one, func(r *kgo.Record) error {
			found = r
			return nil
		})
	}
	if err == nil && found == nil {
		err = fmt.Errorf("offset %d of partition %d of %s was %w", offset, p.Index, p.Topic, inspect.ErrNotFound)
	}
	return found, err
}
