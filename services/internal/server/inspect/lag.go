package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/registry"
)

// Lag is how far a group is behind in one partition, or in all of a topic's.
type Lag struct {
	Group   string `json:"group"`
	Members int    `json:"members"`
	Topic   string `json:"topic"`
	// Partition is nil in a sum.
	Partition *int32 `json:"partition,omitempty"`
	Records   int64  `json:"records"`
	// Seconds is the age of the oldest unread record, by this host's clock.
	Seconds float64 `json:"seconds"`
}

// Age is Seconds as a duration.
func (l Lag) Age() time.Duration { return time.Duration(l.Seconds * float64(time.Second)) }

// OwnerLag measures an owner's group, even one that has never run, unless the owner is optional.
func (in *Inspector) OwnerLag(ctx context.Context, o registry.Service) ([]Lag, error) {
	if o.Optional {
		if members, committed, err := in.group(ctx, in.cluster.Group(o.Name)); err != nil || members+len(committed) == 0 {
			return nil, err
		}
	}
	return in.GroupLag(ctx, in.cluster.Group(o.Name), in.cluster.Names(o.Reads...)...)
}

// GroupLag measures each partition of the topics: by default those in which the group has offsets.
func (in *Inspector) GroupLag(ctx context.Context, group string, topics ...string) ([]Lag, error) {
	members, committed, err := in.group(ctx, group)
	if err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		if topics = committed.Partitions().Topics(); len(topics) == 0 {
			return nil, fmt.Errorf("a service or consumer group named %q was %w", group, ErrNotFound)
		}
	}
	held, err := in.spans(ctx, time.Time{}, topics...)
	if err != nil {
		return nil, err
	}
	oldest, unread := map[partition]span{}, map[partition]int64{}
	for p, s := range held {
		offset, _ := committed.Lookup(p.topic, p.index)
		next := max(s.first, offset.At)
		oldest[p], unread[p] = span{next, min(next+1, s.end)}, max(0, s.end-next)
	}
	ages := map[partition]time.Duration{}
	// Kafka returns at least one batch, however small the limit.
	if err := in.read(ctx, oldest, func(r *kgo.Record) error {
		ages[partition{r.Topic, r.Partition}] = max(0, time.Since(r.Timestamp)).Round(time.Millisecond)
		return nil
	}, kgo.FetchMaxPartitionBytes(64<<10)); err != nil {
		return nil, err
	}
	var lags []Lag
	for p, records := range unread {
		lags = append(lags, Lag{group, members, p.topic, &p.index, records, ages[p].Seconds()})
	}
	slices.SortFunc(lags, func(a, b Lag) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(*a.Partition, *b.Partition))
	})
	return lags, nil
}

// ByTopic sums the partitions of each topic, which must be adjacent.
func ByTopic(partitions []Lag) (sums []Lag) {
	for _, p := range partitions {
		if n := len(sums); n == 0 || sums[n-1].Group != p.Group || sums[n-1].Topic != p.Topic {
			sums = append(sums, Lag{Group: p.Group, Members: p.Members, Topic: p.Topic})
		}
		sum := &sums[len(sums)-1]
		sum.Records, sum.Seconds = sum.Records+p.Records, max(sum.Seconds, p.Seconds)
	}
	return sums
}

// group treats one that does not exist as having no members and no offsets.
func (in *Inspector) group(ctx context.Context, name string) (members int, committed kadm.OffsetResponses, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	described, err := in.admin.DescribeGroups(ctx, name)
	if err = cmp.Or(err, described[name].Err); err == nil {
		committed, err = in.admin.FetchOffsets(ctx, name)
	}
	if err = cmp.Or(err, committed.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return 0, nil, fmt.Errorf("describe group %s: %w", name, err)
	}
	return len(described[name].Members), committed, nil
}
