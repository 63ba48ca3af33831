// Package watch lets API clients follow an output topic. Kafka already holds every change in order
// per key, so a watch adds nothing to the path of a report, and its place is a set of offsets.
package watch

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

const (
	// maxWatches is for each replica. Every watch has a Kafka client of its own.
	maxWatches = 200
	// beatEvery is how often a quiet watch is sent its place, which also keeps proxies from closing it.
	beatEvery  = 15 * time.Second
	batchBytes = 1 << 20
)

var (
	errTooOld = status.Error(codes.OutOfRange,
		"changes after this resume_token are no longer kept; watch again without it, then list")
	// ErrStopping ends the watches of a process that is shutting down.
	ErrStopping = status.Error(codes.Unavailable, "the server is stopping; watch again with the last resume_token")
)

// A Feed serves the watches of one topic.
type Feed struct {
	cluster *kafka.Cluster
	topic   registry.Topic
	slots   chan struct{}
	life    context.Context
}

// NewFeed returns a feed whose watches end with life.
func NewFeed(life context.Context, cluster *kafka.Cluster, topic registry.Topic) *Feed {
	return &Feed{cluster: cluster, topic: topic, slots: make(chan struct{}, maxWatches), life: life}
}

// A Change is a record of an output topic.
type Change[T any] interface {
	*T
	proto.Message
	GetKind() string
}

// Follow sends the wanted changes that come after token, or from now on if that is empty, with the
// token that follows them. It first sends no changes, to say that the watch has begun.
func Follow[T any, C Change[T]](ctx context.Context, f *Feed, token string, wanted func(C) bool, send func([]C, string) error) error {
	select {
	case f.slots <- struct{}{}:
		defer func() { <-f.slots }()
	default:
		return status.Errorf(codes.ResourceExhausted, "%d watches are open already; read the topic %s instead", maxWatches, f.cluster.Name(f.topic))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.life, cancel)()

	err := f.read(ctx, token, func(records []*kgo.Record, token string) error {
		var changes []C
		for _, r := range records {
			// What cannot be read was not written by the owner. A snapshot is no change.
			if change := C(new(T)); record.Unmarshal(r, change) == nil && change.GetKind() != "snapshot" && wanted(change) {
				changes = append(changes, change)
			}
		}
		if len(changes) == 0 && len(records) > 0 {
			return nil
		}
		return send(changes, token)
	})
	if f.life.Err() != nil {
		return ErrStopping
	}
	return service.Unavailable(err)
}

func (f *Feed) read(ctx context.Context, token string, deliver func([]*kgo.Record, string) error) error {
	client, err := f.cluster.NewClient(kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchMaxBytes(batchBytes))
	if err != nil {
		return err
	}
	defer client.Close()
	r := reader{Feed: f, client: client}
	if token != "" {
		if r.place, err = parseToken(token, f.topic); err != nil {
			return err
		}
	}
	for {
		if err := r.check(ctx); err != nil {
			return err
		}
		if err := deliver(nil, r.place.token()); err != nil {
			return err
		}
		if err := r.readOneBeat(ctx, deliver); err != nil {
			return err
		}
	}
}

type reader struct {
	*Feed
	client *kgo.Client
	// place is nil until it is known.
	place *place
	// reading is how many partitions the client has been given.
	reading int
}

// check makes sure that Kafka still has all that follows the place, and takes on new partitions.
func (r *reader) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, beatEvery)
	defer cancel()
	topics, err := r.cluster.Describe(ctx, r.client, r.topic)
	if err != nil {
		return err
	}
	info, name := topics[r.topic], r.cluster.Name(r.topic)
	switch {
	case info.Partitions == 0:
		return status.Errorf(codes.Unavailable, "the topic %s does not exist yet", name)
	case r.place != nil && (r.place.topicID != info.ID || len(r.place.offsets) > info.Partitions):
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
	if r.place == nil {
		r.place = &place{topic: r.topic, topicID: info.ID, offsets: ends}
	}
	// A partition that was added since the token was made is read from its first record.
	r.place.offsets = append(r.place.offsets, make([]int64, info.Partitions-len(r.place.offsets))...)
	added := map[int32]kgo.Offset{}
	for p := r.reading; p < info.Partitions; p++ {
		at := r.place.offsets[p]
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

func (r *reader) readOneBeat(ctx context.Context, deliver func([]*kgo.Record, string) error) error {
	beat, cancel := context.WithTimeout(ctx, beatEvery)
	defer cancel()
	for beat.Err() == nil {
		fetches := r.client.PollRecords(beat, 1000)
		for _, failed := range fetches.Errors() {
			_, truncated := errors.AsType[*kgo.ErrDataLoss](failed.Err)
			switch {
			case truncated, errors.Is(failed.Err, kerr.OffsetOutOfRange), errors.Is(failed.Err, kerr.UnknownTopicID):
				return errTooOld
			case !errors.Is(failed.Err, beat.Err()):
				return failed.Err
			}
		}
		records := fetches.Records()
		for first, size, i := 0, 0, 0; i < len(records); i++ {
			r.place.offsets[records[i].Partition] = records[i].Offset + 1
			if size += len(records[i].Value); size < batchBytes && i+1 < len(records) {
				continue
			}
			if err := deliver(records[first:i+1], r.place.token()); err != nil {
				return err
			}
			first, size = i+1, 0
		}
	}
	return ctx.Err()
}

// Allows says whether a value passes a request's filter, which is empty for any.
func Allows(filter, value string) bool { return filter == "" || filter == value }
