// Package inspect looks into a running installation from outside: its records, lag, dead letters
// and health. It joins no consumer group, and only Retry and Skip change anything.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/internal/storage/kafka"
)

const (
	// reachTimeout is short, as a person is waiting to hear that a server is down.
	reachTimeout = 5 * time.Second
	// requestTimeout bounds each step once the server has answered.
	requestTimeout = 20 * time.Second
)

var (
	// ErrUnreachable means that no broker answered, or that none accepted the login.
	ErrUnreachable = errors.New("cannot reach Kafka")
	// ErrNotFound means that a topic, group or record does not exist.
	ErrNotFound = errors.New("not found")
)

// An Inspector is safe for concurrent use.
type Inspector struct {
	cluster *kafka.Cluster
	client  *kgo.Client
	admin   *kadm.Client
}

// Connect returns an inspector, which must be closed, once a broker has answered.
func Connect(ctx context.Context, cluster *kafka.Cluster) (*Inspector, error) {
	client, err := cluster.NewClient()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, strings.Join(cluster.Brokers, ","), err)
	}
	return &Inspector{cluster, client, kadm.NewClient(client)}, nil
}

// Close ends the connections.
func (in *Inspector) Close() { in.client.Close() }

// A partition is named by its topic's full name.
type partition struct {
	topic string
	index int32
}

// A span is the offsets from first up to but not including end.
type span struct{ first, end int64 }

// spans returns what each partition of the topics holds, from since on unless that is zero.
func (in *Inspector) spans(ctx context.Context, since time.Time, topics ...string) (map[partition]span, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	details, err := in.admin.ListTopics(ctx, topics...)
	if err != nil {
		return nil, fmt.Errorf("describe topics %v: %w", topics, err)
	}
	if missing := slices.DeleteFunc(slices.Clone(topics), details.Has); len(missing) > 0 {
		return nil, fmt.Errorf("topics %v were %w; has a service started, and is --topic-prefix right?", missing, ErrNotFound)
	}
	var firsts kadm.ListedOffsets
	if since.IsZero() {
		firsts, err = in.admin.ListStartOffsets(ctx, topics...)
	} else {
		firsts, err = in.admin.ListOffsetsAfterMilli(ctx, max(0, since.UnixMilli()), topics...)
	}
	ends, endsErr := in.admin.ListEndOffsets(ctx, topics...)
	if err := errors.Join(err, endsErr, firsts.Error(), ends.Error()); err != nil {
		return nil, fmt.Errorf("list offsets: %w", err)
	}
	spans := map[partition]span{}
	ends.Each(func(end kadm.ListedOffset) {
		first, _ := firsts.Lookup(end.Topic, end.Partition)
		spans[partition{end.Topic, end.Partition}] = span{first.Offset, end.Offset}
	})
	return spans, nil
}
