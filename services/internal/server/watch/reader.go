package watch

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A reader is one watch's Kafka client, and its position in the topic.
type reader struct {
	*Feed
	client *kgo.Client
	// position is nil until it is known.
	position *position
	// reading is how many partitions the client has been given.
	reading int
}

// check makes sure that Kafka still has all that follows the position, and takes on new partitions.
func (r *reader) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, heartbeatInterval)
	defer cancel()
	topics, err := r.cluster.Describe(ctx, r.client, r.topic)
	if err != nil {
		return err
	}
	info, name := topics[r.topic], r.cluster.Name(r.topic)
	switch {
	case info.Partitions == 0:
		return status.Errorf(codes.Unavailable, "the topic %s does not exist yet", name)
	case r.position != nil && (r.position.topicID != info.ID || len(r.position.offsets) > info.Partitions):
		return errTooOld
	case r.reading == info.Partitions:
		return nil
	}
	admin := kadm.NewClient(r.client)
	starts, err := offsetsOf(ctx, admin.ListStartOffsets, name, info.Partitions)
	if err != nil {
		return err
	}
	ends, err := offsetsOf(ctx, admin.ListEndOffsets, name, info.Partitions)
	if err != nil {
		return err
	}
	if r.position == nil {
		r.position = &position{topic: r.topic, topicID: info.ID, offsets: ends}
	}
	// A partition that was added since the token was made is read from its first record.
	r.position.offsets = append(r.position.offsets, make([]int64, info.Partitions-len(r.position.offsets))...)
	added := map[int32]kgo.Offset{}
	for p := r.reading; p < info.Partitions; p++ {
		at := r.position.offsets[p]
		if at < starts[p] || at > ends[p] {
			return errTooOld
		}
		added[int32(p)] = kgo.NewOffset().At(at)
	}
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{name: added})
	r.reading = info.Partitions
	return nil
}

func offsetsOf(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error), topic string, partitions int) ([]int64, error) {
	listed, err := list(ctx, topic)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, err
	}
	offsets := make([]int64, partitions)
	for p := range offsets {
		found, ok := listed.Lookup(topic, int32(p))
		if !ok {
			return nil, status.Errorf(codes.Unavailable, "partition %d of %s has no offsets yet", p, topic)
		}
		offsets[p] = found.Offset
	}
	return offsets, nil
}

func (r *reader) readUntilHeartbeat(ctx context.Context, deliver func([]*kgo.Record, string) error) error {
	interval, cancel := context.WithTimeout(ctx, heartbeatInterval)
	defer cancel()
	for interval.Err() == nil {
		fetches := r.client.PollRecords(interval, 1000)
		for _, failed := range fetches.Errors() {
			_, truncated := errors.AsType[*kgo.ErrDataLoss](failed.Err)
			switch {
			case truncated, errors.Is(failed.Err, kerr.OffsetOutOfRange), errors.Is(failed.Err, kerr.UnknownTopicID):
				return errTooOld
			case !errors.Is(failed.Err, interval.Err()):
				return failed.Err
			}
		}
		records := fetches.Records()
		for first, size, i := 0, 0, 0; i < len(records); i++ {
			r.position.offsets[records[i].Partition] = records[i].Offset + 1
			size += len(records[i].Value)
			if size < batchBytes && i+1 < len(records) {
				continue
			}
			if err := deliver(records[first:i+1], r.position.token()); err != nil {
				return err
			}
			first, size = i+1, 0
		}
	}
	return ctx.Err()
}
