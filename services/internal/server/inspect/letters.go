package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// A Letter is a record of the dead-letters topic.
type Letter struct {
	// ID is PARTITION:OFFSET.
	ID  string
	Key string
	*musterv1.DeadLetter
}

// LetterOf decodes a record. If that fails, the letter has only the record's time, and the error as its reason.
func LetterOf(r *kgo.Record) Letter {
	letter := &musterv1.DeadLetter{}
	if err := record.Unmarshal(r, letter); err != nil {
		letter = &musterv1.DeadLetter{Reason: err.Error(), Time: times.ToProto(r.Timestamp)}
	}
	return Letter{
		ID:         fmt.Sprintf("%d:%d", r.Partition, r.Offset),
		Key:        safetext.Clean(string(r.Key)),
		DeadLetter: letter,
	}
}

// RecentLetters returns the last dead letters, newest first and without their values, and counts
// all that the topic holds. It reads only the end of each partition.
func (in *Inspector) RecentLetters(ctx context.Context, limit int) (letters []Letter, total int64, err error) {
	spans, err := in.Spans(ctx, time.Time{}, in.Cluster.Name(registry.DeadLettersTopic))
	if err != nil {
		return nil, 0, err
	}
	for p, s := range spans {
		total += s.End - s.First
		spans[p] = Span{First: max(s.First, s.End-int64(limit)), End: s.End}
	}
	err = in.Read(ctx, spans, func(r *kgo.Record) error {
		l := LetterOf(r)
		l.Value = nil
		letters = append(letters, l)
		return nil
	})
	slices.SortStableFunc(letters, func(a, b Letter) int { return b.GetTime().AsTime().Compare(a.GetTime().AsTime()) })
	return letters[:min(limit, len(letters))], total, err
}
