package consume

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

// The timestamps by which Kafka is asked for the ends of a log.
const (
	logEnd   = -1
	logStart = -2
)

// listOffsets asks about exactly the partitions in topics. kadm would take them from a cache, and
// miss new ones.
func listOffsets(ctx context.Context, cluster *kafka.Cluster, client *kgo.Client, topics map[registry.Topic]kafka.TopicInfo, which int64) (map[partition]int64, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	wanted := 0
	for topic, info := range topics {
		t := kmsg.NewListOffsetsRequestTopic()
		t.Topic = cluster.Name(topic)
		for index := range info.Partitions {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = int32(index), which
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
		wanted += info.Partitions
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("list offsets: %w", err)
	}
	offsets := map[partition]int64{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("list offsets of %s partition %d: %w", t.Topic, p.Partition, err)
			}
			offsets[partition{cluster.Topic(t.Topic), p.Partition}] = p.Offset
		}
	}
	if len(offsets) < wanted {
		return nil, errors.New("list offsets: the brokers left out some partitions")
	}
	return offsets, nil
}
