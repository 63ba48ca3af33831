package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

// CatchUp returns once the tables reflect everything that the topics held when it was called,
// whichever replicas read them. Call it before acting on the absence of a report, and never from
// an ApplyFunc, which it would wait for.
//
// A transaction that another program has left open holds it up, since acked reports may lie behind that.
func (c *Consumer) CatchUp(ctx context.Context, topics ...registry.Topic) error {
	for {
		// After these two errors the old ends mean nothing, and may never be reached.
		err := c.catchUp(ctx, topics)
		if !errors.Is(err, errTruncated) && !errors.Is(err, errReplaced) {
			return err
		}
		if err := retry.Sleep(ctx, longestPause); err != nil {
			return fmt.Errorf("%v must be read again: %w", topics, err)
		}
	}
}

const shortestPause, longestPause = 5 * time.Millisecond, 250 * time.Millisecond

func (c *Consumer) catchUp(ctx context.Context, names []registry.Topic) error {
	topics, err := c.Cluster.Describe(ctx, c.Admin, names...)
	if err != nil {
		return err
	}
	if len(topics) < len(names) {
		return errors.New("a topic is missing")
	}
	partitions := partitionsOf(topics)
	ends, err := c.listOffsets(ctx, logEnd, partitions...)
	if err != nil {
		return err
	}
	var first map[partition]position
	for began, listed := time.Now(), time.Now(); ; {
		stored, err := readPositions(ctx, c.Outbox.DB, c.Outbox.DB.Schema, topics)
		if err != nil {
			return err
		}
		if first == nil {
			first = stored
		}
		waiting := maps.Clone(ends)
		maps.DeleteFunc(waiting, func(p partition, end int64) bool { return stored[p].next >= end })
		if len(waiting) == 0 {
			// A position that has moved was checked by its reader. Any other may be in a log that has since lost its tail.
			still := slices.DeleteFunc(partitions, func(p partition) bool { return stored[p].next != first[p].next })
			return c.checkLogs(ctx, topics, stored, still)
		}
		c.awaited.Raise()
		if time.Since(listed) >= verifyInterval {
			if err := c.lowerEnds(ctx, topics, ends); err != nil {
				return err
			}
			listed = time.Now()
		}
		if err := retry.Sleep(ctx, min(shortestPause+time.Since(began)/8, longestPause)); err != nil {
			return fmt.Errorf("%d partitions of %v are still being read: %w", len(waiting), names, err)
		}
	}
}

// lowerEnds stops the wait for records that Kafka has lost since the ends were listed.
func (c *Consumer) lowerEnds(ctx context.Context, topics map[registry.Topic]kafka.TopicInfo, ends map[partition]int64) error {
	if _, err := c.describeAgain(ctx, topics); err != nil {
		return err
	}
	now, err := c.listOffsets(ctx, logEnd, partitionsOf(topics)...)
	for p, end := range now {
		ends[p] = min(ends[p], end)
	}
	return err
}
