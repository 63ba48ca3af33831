// Package watch lets API clients follow an output topic. Kafka already holds every change in order
// per key, so a watch adds nothing to the path of a report, and its position is a set of offsets.
package watch

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

const (
	// maxWatches is for each replica. Every watch has a Kafka client of its own.
	maxWatches = 200
	// heartbeatInterval is how often a quiet watch is sent its position, which also keeps proxies from closing it.
	heartbeatInterval = 15 * time.Second
	batchBytes        = 1 << 20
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
	serving context.Context
}

// NewFeed returns a feed whose watches end when serving does.
func NewFeed(serving context.Context, cluster *kafka.Cluster, topic registry.Topic) *Feed {
	return &Feed{cluster: cluster, topic: topic, slots: make(chan struct{}, maxWatches), serving: serving}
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
	defer context.AfterFunc(f.serving, cancel)()

	err := f.read(ctx, token, func(records []*kgo.Record, token string) error {
		var changes []C
		for _, r := range records {
			change := C(new(T))
			if record.Unmarshal(r, change) != nil {
				continue // The topic's owner did not write this record.
			}
			if fleet.KindOf(change) != fleet.Snapshot && wanted(change) {
				changes = append(changes, change)
			}
		}
		if len(changes) == 0 && len(records) > 0 {
			return nil
		}
		return send(changes, token)
	})
	if f.serving.Err() != nil {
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
		if r.position, err = parseToken(token, f.topic); err != nil {
			return err
		}
	}
	for {
		if err := r.check(ctx); err != nil {
			return err
		}
		if err := deliver(nil, r.position.token()); err != nil {
			return err
		}
		if err := r.readUntilHeartbeat(ctx, deliver); err != nil {
			return err
		}
	}
}

// Allows says whether a value passes a request's filter, which is empty for any.
func Allows(filter, value string) bool { return filter == "" || filter == value }
