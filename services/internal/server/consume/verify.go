package consume

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

// A consumer is quiet once it has had no records for quietAfter. Its checks then run every quietInterval.
const quietAfter, quietInterval = 30 * time.Second, 10 * time.Second

// Quiet says whether this replica has had no records for a while.
func (c *Consumer) Quiet() bool {
	return c.metrics.oldest.Load() == 0 && time.Since(*c.metrics.activeAt.Load()) >= quietAfter
}

// verify returns an error if the session no longer describes the database or the topics. If either
// cannot be reached it only says so: joining again would not help.
func (s *session) verify(ctx context.Context) error {
	// A new connection may mean that a broker has restarted.
	connections := s.continuity.connections.Load()
	if s.Quiet() && connections == s.continuity.comparedWith && time.Since(s.continuity.comparedAt) < quietInterval {
		return nil
	}
	check, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	began := time.Now()
	err := s.compare(check, connections)
	if err == nil {
		s.continuity.comparedAt, s.continuity.comparedWith = began, connections
	}
	if err != nil && !endsSession(err) {
		if ctx.Err() == nil {
			s.Log.Warn("cannot compare the database's positions with the topics", "error", err)
		}
		return nil
	}
	return err
}

// compare finds what no fetched record would show.
func (s *session) compare(ctx context.Context, connections uint64) error {
	stored, err := s.checkPositions(ctx, s.Outbox.DB)
	if err != nil {
		return err
	}
	topics, err := s.describeAgain(ctx, s.topics)
	if err != nil {
		return err
	}
	if !maps.Equal(topics, s.topics) {
		s.client.ForceMetadataRefresh() // There are new partitions.
	}
	assigned := slices.Collect(maps.Keys(s.assigned()))
	ends, err := s.listOffsets(ctx, logEnd, assigned...)
	if err != nil {
		return err
	}
	doubted := slices.DeleteFunc(assigned, func(p partition) bool { return s.continuity.isChecked(p) && ends[p] >= stored[p].next })
	if err := s.checkLogs(ctx, s.topics, stored, doubted); err != nil {
		return err
	}
	s.continuity.setChecked(doubted, connections)
	return s.skipEmptied(ctx, stored, ends)
}

// describeAgain returns errReplaced unless the topics are still the same ones.
func (c *Consumer) describeAgain(ctx context.Context, before map[registry.Topic]kafka.TopicInfo) (map[registry.Topic]kafka.TopicInfo, error) {
	now, err := c.Cluster.Describe(ctx, c.Admin, slices.Collect(maps.Keys(before))...)
	if err != nil {
		return nil, err
	}
	for topic, info := range before {
		if now[topic].ID != info.ID || now[topic].Partitions < info.Partitions {
			return nil, fmt.Errorf("%w: %s", errReplaced, c.Cluster.Name(topic))
		}
	}
	return now, nil
}

// checkEveryLog lets one joining deal with a broker that has lost the tails of many logs. It need not
// succeed, since each partition is checked again before any of its records is stored.
func (s *session) checkEveryLog(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	if stored, err := s.checkPositions(ctx, s.Outbox.DB); err == nil {
		_ = s.checkLogs(ctx, s.topics, stored, partitionsOf(s.topics))
	}
}

// watchLag runs beside the session's loop, since lag matters most while a batch is held up.
func (s *session) watchLag(ctx context.Context) {
	interval := func() time.Duration {
		if s.Quiet() {
			return quietInterval
		}
		return verifyInterval
	}
	for retry.Sleep(ctx, interval()) == nil {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		// If Kafka is away the gauges keep their last values, and verify logs it.
		if topics, err := s.Cluster.Describe(step, s.Admin, s.Topics...); err == nil {
			if ends, err := s.listOffsets(step, logEnd, partitionsOf(topics)...); err == nil {
				s.metrics.observeLag(s.Cluster, s.assigned(), ends)
			}
		}
		cancel()
	}
}
