package debug

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/storage/record"
)

// PrepareRetry makes the record that puts a letter's report, or else a replacement, on its home
// topic. It keeps the first receipt, which orders reports and stands in for an unusable time.
func PrepareRetry(ctx context.Context, in *inspect.Inspector, l Letter, replacement *musterv1.Report) (*kgo.Record, error) {
	r := proto.CloneOf(replacement)
	if r == nil {
		var err error
		r, err = l.Report()
		if err != nil {
			return nil, &CannotRetryError{ID: l.ID, Cause: err}
		}
	}
	received, err := receivedAt(ctx, in, l)
	if err != nil {
		return nil, err
	}
	r.Backend = cmp.Or(r.GetBackend(), l.GetBackend())
	r.ReceivedAt = times.ToProto(received)
	topic, key, err := report.Route(r.GetBackend(), r.GetMessage())
	if size := proto.Size(r.GetMessage()); size > report.MaxMessageBytes {
		err = fmt.Errorf("the message is %d bytes long; the limit is %d", size, report.MaxMessageBytes)
	}
	if err := cmp.Or(err, report.CheckName("backend", r.GetBackend())); err != nil {
		return nil, &CannotRetryError{ID: l.ID, Cause: fmt.Errorf("it would fail again: %w", err)}
	}
	value, err := l.encoding.Marshal(r)
	return in.Cluster.NewRecord(topic, key, value, l.encoding), err
}

// A CannotRetryError says why a dead letter cannot be retried as it is.
type CannotRetryError struct {
	ID    string
	Cause error
}

func (e *CannotRetryError) Error() string { return fmt.Sprintf("cannot retry %s: %v", e.ID, e.Cause) }

func (e *CannotRetryError) Unwrap() error { return e.Cause }

// receivedAt is when the gateway received a letter's report. That is in the report itself if it can be
// read. Otherwise it is the time of the original record or, if that is gone, of the letter.
func receivedAt(ctx context.Context, in *inspect.Inspector, l Letter) (time.Time, error) {
	original := l.original()
	if o := l.GetOrigin(); o != nil {
		r, err := recordAt(ctx, in, inspect.Partition{Topic: o.GetTopic(), Index: o.GetPartition()}, o.GetOffset())
		switch {
		case err == nil:
			original = r
		case !errors.Is(err, inspect.ErrNotFound):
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
func Retry(ctx context.Context, in *inspect.Inspector, r *kgo.Record) error {
	producer, err := in.Cluster.NewProducer()
	if err != nil {
		return err
	}
	defer producer.Close()
	if err := producer.Write(ctx, r); err != nil {
		return fmt.Errorf("write to %s: %w", r.Topic, err)
	}
	return nil
}
