package consume

import (
	"context"
	"fmt"
	"maps"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

// recordTopicIDs records the topics' ids, and drops the positions in earlier topics of the same names.
// There is no knowing what those held beyond the positions, so each counts as a gap.
func (s *session) recordTopicIDs(ctx context.Context) error {
	return s.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		firsts := map[partition]span{}
		for _, topic := range s.Topics {
			firsts[partition{topic, 0}] = span{}
			dropped, err := tx.Exec(ctx, "DELETE FROM "+tx.Schema+".positions WHERE topic = $1 AND topic_id <> $2", string(topic), s.topics[topic].ID)
			if err == nil && dropped.RowsAffected() > 0 {
				err = s.recordGap(ctx, tx, topic, "the topic was deleted and made again")
			}
			if err != nil {
				return err
			}
		}
		s.advancePositions(tx, firsts)
		return nil
	})
}

// skipEmptied moves past this replica's partitions that retention has emptied before they were read.
// They will deliver no record to show the gap, and CatchUp would wait for them for ever.
func (s *session) skipEmptied(ctx context.Context, topics map[registry.Topic]kafka.TopicInfo, stored map[partition]int64) error {
	ends, err := listOffsets(ctx, s.Cluster, s.Admin, topics, logEnd)
	if err != nil {
		return err
	}
	assigned := s.assigned()
	maps.DeleteFunc(ends, func(p partition, end int64) bool {
		_, ours := assigned[p]
		return !ours || stored[p] >= end
	})
	if len(ends) == 0 {
		return nil
	}
	starts, err := listOffsets(ctx, s.Cluster, s.Admin, topics, logStart)
	if err != nil {
		return err
	}
	maps.DeleteFunc(ends, func(p partition, end int64) bool { return starts[p] < end })
	if len(ends) == 0 {
		return nil
	}
	return s.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		emptied := map[partition]span{}
		for p, end := range ends {
			emptied[p] = span{end: end}
			if err := s.recordMissingOffsets(ctx, tx, p, stored[p], end); err != nil {
				return err
			}
		}
		tx.AfterCommit(func() { s.advanceNext(emptied) })
		s.advancePositions(tx, emptied)
		return nil
	})
}

func (s *session) recordMissingOffsets(ctx context.Context, tx *outbox.Tx, p partition, first, end int64) error {
	return s.recordGap(ctx, tx, p.topic, fmt.Sprintf("offsets %d to %d of partition %d had left Kafka", first, end-1, p.index))
}

// recordGap logs and stores a loss of records. It also tells node-state, which asks for a resend.
func (s *session) recordGap(ctx context.Context, tx *outbox.Tx, topic registry.Topic, detail string) error {
	tx.AfterCommit(func() {
		s.Log.Error("records were lost before they were read", "topic", s.Cluster.Name(topic), "detail", detail)
		s.metrics.gaps.Inc()
	})
	if _, err := tx.Exec(ctx, "INSERT INTO "+tx.Schema+".gaps (topic, detail) VALUES ($1, $2)", string(topic), detail); err != nil {
		return err
	}
	return tx.Publish(registry.BackendsTopic, "gap:"+string(topic), &musterv1.Report{
		Content: &musterv1.Report_Gap{Gap: &musterv1.Gap{Topic: string(topic)}},
	})
}
