package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// A Letter is a record of the dead-letters topic.
type Letter struct {
	// ID is PARTITION:OFFSET.
	ID, Key string
	*musterv1.DeadLetter

	encoding record.Encoding
}

func letterOf(e Entry) Letter {
	l := Letter{ID: fmt.Sprintf("%d:%d", e.Record.Partition, e.Record.Offset), Key: safetext.Clean(string(e.Record.Key))}
	if l.DeadLetter, _ = e.Value.(*musterv1.DeadLetter); l.DeadLetter == nil {
		l.DeadLetter = &musterv1.DeadLetter{Reason: e.Summary, Time: times.ToProto(e.Record.Timestamp)}
	}
	l.encoding, _ = record.EncodingOf(e.Record) // The zero value is protobuf.
	return l
}

// Shortened says whether the letter holds only the start of the value.
func (l Letter) Shortened() bool { return int64(len(l.GetValue())) < l.GetSize() }

// original is the record that the letter is about, as far as the letter holds it.
func (l Letter) original() *kgo.Record {
	r := &kgo.Record{Key: []byte(l.Key), Value: l.GetValue(), Timestamp: l.GetTime().AsTime()}
	for _, encoding := range []record.Encoding{record.JSON, record.Protobuf} {
		if l.GetContentType() == encoding.ContentType() {
			r.Headers = encoding.Headers()
		}
	}
	return r
}

// Report decodes the value.
func (l Letter) Report() (*musterv1.Report, error) {
	if l.Shortened() {
		return nil, fmt.Errorf("it was shortened to %d of its %d bytes", len(l.GetValue()), l.GetSize())
	}
	if strings.HasSuffix(l.GetOrigin().GetTopic(), string(registry.NodeChangesTopic)) {
		return nil, errors.New("it is a node-change, not a report; `muster republish` writes those again")
	}
	if strings.HasSuffix(l.GetOrigin().GetTopic(), string(registry.TaskChangesTopic)) {
		return nil, errors.New("it is a task-change, not a report; `muster republish` writes those again")
	}
	var r musterv1.Report
	if err := record.Unmarshal(l.original(), &r); err != nil {
		return nil, err
	}
	return &r, nil
}

// A LetterQuery picks dead letters. Empty filters match everything.
type LetterQuery struct {
	Backend, Node, Service string
	Since                  time.Time
	Limit                  int
}

// Letters returns the newest matching dead letters, oldest first and without their values, and
// counts all that match.
func (in *Inspector) Letters(ctx context.Context, q LetterQuery) (letters []Letter, total int, err error) {
	keepNewest := func() {
		slices.SortStableFunc(letters, func(a, b Letter) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
		letters = slices.Delete(letters, 0, max(0, len(letters)-q.Limit))
	}
	err = in.Tail(ctx, Tail{Topics: []registry.Topic{registry.DeadLettersTopic}, Backend: q.Backend, Node: q.Node, Since: q.Since}, func(e Entry) error {
		if l := letterOf(e); q.Service == "" || q.Service == l.GetService() {
			l.Value = nil
			letters, total = append(letters, l), total+1
		}
		if len(letters) > 2*q.Limit {
			keepNewest()
		}
		return nil
	})
	keepNewest()
	return letters, total, err
}

// Letter returns one dead letter.
func (in *Inspector) Letter(ctx context.Context, id string) (Letter, error) {
	before, after, _ := strings.Cut(id, ":")
	index, indexErr := strconv.ParseInt(before, 10, 32)
	offset, offsetErr := strconv.ParseInt(after, 10, 64)
	if indexErr != nil || offsetErr != nil {
		return Letter{}, fmt.Errorf("dead letter %q was %w: an id is PARTITION:OFFSET, as in the list", id, ErrNotFound)
	}
	r, err := in.recordAt(ctx, partition{in.cluster.Name(registry.DeadLettersTopic), int32(index)}, offset)
	if err != nil {
		return Letter{}, err
	}
	return letterOf(decode(registry.DeadLettersTopic, r)), nil
}

// PrepareRetry makes the record that puts a letter's report, or else a replacement, on its home
// topic. It keeps the first receipt, which orders reports and stands in for an unusable time.
func (in *Inspector) PrepareRetry(ctx context.Context, l Letter, replacement *musterv1.Report) (*kgo.Record, error) {
	r := proto.CloneOf(replacement)
	if r == nil {
		var err error
		if r, err = l.Report(); err != nil {
			return nil, &UnfitError{l.ID, err}
		}
	}
	received, err := in.receipt(ctx, l)
	if err != nil {
		return nil, err
	}
	r.Backend, r.ReceivedAt = cmp.Or(r.GetBackend(), l.GetBackend()), times.ToProto(received)
	topic, key, err := report.Route(r.GetBackend(), r.GetMessage())
	if size := proto.Size(r.GetMessage()); size > report.MaxMessageBytes {
		err = fmt.Errorf("the message is %d bytes long; the limit is %d", size, report.MaxMessageBytes)
	}
	if err = cmp.Or(err, report.CheckName("backend", r.GetBackend())); err != nil {
		return nil, &UnfitError{l.ID, fmt.Errorf("it would fail again: %w", err)}
	}
	value, err := l.encoding.Marshal(r)
	return in.cluster.NewRecord(topic, key, value, l.encoding), err
}

// An UnfitError says why a dead letter cannot be retried as it is.
type UnfitError struct {
	ID    string
	Cause error
}

func (e *UnfitError) Error() string { return fmt.Sprintf("cannot retry %s: %v", e.ID, e.Cause) }
func (e *UnfitError) Unwrap() error { return e.Cause }

// receipt is what the value says, or else its record's timestamp, or else the letter's own time.
func (in *Inspector) receipt(ctx context.Context, l Letter) (time.Time, error) {
	original := l.original()
	if o := l.GetOrigin(); o != nil {
		switch r, err := in.recordAt(ctx, partition{o.GetTopic(), o.GetPartition()}, o.GetOffset()); {
		case err == nil:
			original = r
		case !errors.Is(err, ErrNotFound):
			return time.Time{}, err
		}
	}
	// A report that fails its checks is still dated.
	decoded, _ := record.DecodeReport("", original, report.DefaultMaxAhead)
	if decoded.Received.IsZero() {
		return original.Timestamp, nil
	}
	return decoded.Received, nil
}

// Retry writes a record from PrepareRetry.
func (in *Inspector) Retry(ctx context.Context, r *kgo.Record) error {
	producer, err := in.cluster.NewProducer()
	if err != nil {
		return err
	}
	defer producer.Close()
	if err := producer.Write(ctx, r); err != nil {
		return fmt.Errorf("write to %s: %w", r.Topic, err)
	}
	return nil
}
