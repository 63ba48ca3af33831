package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/registry"
)

// RecentLetters returns the last dead letters, newest first and without their values, and counts
// all that the topic holds. Unlike Letters, it reads only the end of each partition.
func (in *Inspector) RecentLetters(ctx context.Context, limit int) (letters []Letter, total int64, err error) {
	spans, err := in.spans(ctx, time.Time{}, in.cluster.Name(registry.DeadLettersTopic))
	if err != nil {
		return nil, 0, err
	}
	for p, s := range spans {
		total += s.end - s.first
		spans[p] = span{max(s.first, s.end-int64(limit)), s.end}
	}
	err = in.read(ctx, spans, func(r *kgo.Record) error {
		l := letterOf(decode(registry.DeadLettersTopic, r))
		l.Value = nil
		letters = append(letters, l)
		return nil
	})
	slices.SortStableFunc(letters, func(a, b Letter) int { return b.GetTime().AsTime().Compare(a.GetTime().AsTime()) })
	return letters[:min(limit, len(letters))], total, err
}
