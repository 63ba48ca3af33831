package consume

import (
	"context"
	"fmt"
	"time"

	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/storage/database"
)

// verify returns an error if the session no longer describes the database or the topics. If either
// cannot be reached it only says so: joining again would not help.
func (s *session) verify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	assigned := s.assigned()

	stored, err := readPositions(ctx, s.Outbox.DB, s.Outbox.DB.Schema, s.topics)
	if database.IsMissingSchema(err) {
		return err
	}
	if err != nil {
		s.Log.Warn("cannot check the database's positions", "error", err)
		return nil
	}
	for p, next := range assigned {
		if stored[p] < next {
			return errBehind
		}
	}

	topics, err := s.Cluster.Describe(ctx, s.Admin, s.Topics...)
	if err != nil {
		s.Log.Warn("cannot check the topics", "error", err)
		return nil
	}
	for topic, before := range s.topics {
		now := topics[topic]
		if now.ID != before.ID {
			return fmt.Errorf("topic %s was deleted or replaced", s.Cluster.Name(topic))
		}
		if now.Partitions > before.Partitions {
			s.client.ForceMetadataRefresh()
		}
	}
	if err := s.skipEmptied(ctx, topics, stored); err != nil {
		s.Log.Warn("cannot check the ends of the topics", "error", err)
	}
	return nil
}

// watchLag runs beside the session's loop, since lag matters most while a batch is held up.
func (s *session) watchLag(ctx context.Context) {
	for retry.Sleep(ctx, verifyInterval) == nil {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		// If Kafka is away the gauges keep their last values, and verify logs it.
		if topics, err := s.Cluster.Describe(step, s.Admin, s.Topics...); err == nil {
			if ends, err := listOffsets(step, s.Cluster, s.Admin, topics, logEnd); err == nil {
				s.metrics.observeLag(s.Cluster, s.assigned(), ends)
			}
		}
		cancel()
	}
}
