package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/registry"
)

// CatchUp returns once the tables reflect everything that the topics held when it was called,
// whichever replicas read them. Call it before acting on the absence of a report, and never from
// an ApplyFunc, which it would wait for.
func (c *Consumer) CatchUp(ctx context.Context, topics ...registry.Topic) error {
	described, err := c.Cluster.Describe(ctx, c.Admin, topics...)
	if err != nil {
		return err
	}
	if len(described) < len(topics) {
		return errors.New("a topic is missing")
	}
	waiting, err := listOffsets(ctx, c.Cluster, c.Admin, described, logEnd)
	if err != nil {
		return err
	}
	const shortestPause, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
	for began := time.Now(); ; {
		stored, err := readPositions(ctx, c.Outbox.DB, c.Outbox.DB.Schema, described)
		if err != nil {
			return err
		}
		maps.DeleteFunc(waiting, func(p partition, end int64) bool { return stored[p] >= end })
		if len(waiting) == 0 {
			return nil
		}
		if err := retry.Sleep(ctx, min(shortestPause+time.Since(began)/8, longestPause)); err != nil {
			return fmt.Errorf("%d partitions of %v are still being read: %w", len(waiting), topics, err)
		}
	}
}
