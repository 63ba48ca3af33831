package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func (in *Inspector) newReader(spans map[partition]span, opts ...kgo.Opt) (*kgo.Client, error) {
	return in.cluster.NewClient(append(opts,
		kgo.ConsumePartitions(startsOf(spans)),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		// A partition can end in a transaction marker.
		kgo.KeepControlRecords(),
		kgo.FetchMaxWait(250*time.Millisecond))...)
}

func startsOf(spans map[partition]span) map[string]map[int32]kgo.Offset {
	starts := map[string]map[int32]kgo.Offset{}
	for p, s := range spans {
		if starts[p.topic] == nil {
			starts[p.topic] = map[int32]kgo.Offset{}
		}
		starts[p.topic][p.index] = kgo.NewOffset().At(s.first)
	}
	return starts
}

// read visits the records in the spans.
func (in *Inspector) read(ctx context.Context, spans map[partition]span, visit func(*kgo.Record) error, opts ...kgo.Opt) error {
	unread := maps.Clone(spans)
	maps.DeleteFunc(unread, func(_ partition, s span) bool { return s.first >= s.end })
	if len(unread) == 0 {
		return nil
	}
	reader, err := in.newReader(unread, opts...)
	if err != nil {
		return err
	}
	defer reader.Close()
	for len(unread) > 0 {
		records, err := poll(ctx, reader)
		if err != nil {
			return err
		}
		if len(records) == 0 {
			return fmt.Errorf("no record came for %v, with %d partitions still to read", requestTimeout, len(unread))
		}
		for _, r := range records {
			p := partition{r.Topic, r.Partition}
			s, wanted := unread[p]
			if wanted && r.Offset < s.end && !r.Attrs.IsControl() {
				if err := visit(r); err != nil {
					return err
				}
			}
			if wanted && r.Offset+1 >= s.end {
				delete(unread, p)
				reader.PauseFetchPartitions(map[string][]int32{p.topic: {p.index}})
			}
		}
	}
	return nil
}

// follow visits every record from the start of the spans until ctx ends, in partitions that are
// added meanwhile too.
func (in *Inspector) follow(ctx context.Context, topics []string, spans map[partition]span, visit func(*kgo.Record) error) error {
	reader, err := in.newReader(spans)
	if err != nil {
		return err
	}
	defer reader.Close()
	for checked := time.Now(); ; {
		records, err := poll(ctx, reader)
		if err != nil {
			return err
		}
		for _, r := range slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Attrs.IsControl() }) {
			if err := visit(r); err != nil {
				return err
			}
		}
		if time.Since(checked) < requestTimeout {
			continue
		}
		added, err := in.spans(ctx, time.Time{}, topics...)
		if err != nil {
			return err
		}
		maps.DeleteFunc(added, func(p partition, _ span) bool { _, known := spans[p]; return known })
		reader.AddConsumePartitions(startsOf(added))
		maps.Copy(spans, added)
		checked = time.Now()
	}
}

// poll returns no records if none come within requestTimeout.
func poll(ctx context.Context, reader *kgo.Client) ([]*kgo.Record, error) {
	wait, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	fetches := reader.PollFetches(wait)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, f := range fetches.Errors() {
		if !errors.Is(f.Err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("read %s: %w", f.Topic, f.Err)
		}
	}
	return mergeByTime(fetches.Records()), nil
}

// mergeByTime interleaves partitions. Each keeps its order, even where its timestamps step back.
func mergeByTime(records []*kgo.Record) []*kgo.Record {
	latest, rank := map[partition]time.Time{}, make(map[*kgo.Record]time.Time, len(records))
	for _, r := range records {
		p := partition{r.Topic, r.Partition}
		if r.Timestamp.After(latest[p]) {
			latest[p] = r.Timestamp
		}
		rank[r] = latest[p]
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return rank[a].Compare(rank[b]) })
	return records
}

// recordAt returns one record, or ErrNotFound.
func (in *Inspector) recordAt(ctx context.Context, p partition, offset int64) (found *kgo.Record, err error) {
	spans, err := in.spans(ctx, time.Time{}, p.topic)
	if held := spans[p]; err == nil && held.first <= offset && offset < held.end {
		err = in.read(ctx, map[partition]span{p: {offset, offset + 1}}, func(r *kgo.Record) error {
			found = r
			return nil
		})
	}
	if err == nil && found == nil {
		err = fmt.Errorf("offset %d of partition %d of %s was %w", offset, p.index, p.topic, ErrNotFound)
	}
	return found, err
}
