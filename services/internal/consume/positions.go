package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/kafka"
	"example.com/muster/services/internal/outbox"
)

var errBehind = errors.New("the database has lost records that were written to it, as after a restore")

// readPositions leaves out partitions of which nothing has been stored; their position is zero.
func readPositions(ctx context.Context, q database.Querier, schema string, topics map[kafka.Topic]kafka.TopicInfo) (map[partition]int64, error) {
	var (
		positions = map[partition]int64{}
		p         partition
		id        [16]byte
		next      int64
	)
	err := database.Each(ctx, q, "SELECT topic_id, topic, partition, next_offset FROM "+schema+".positions",
		nil, []any{&id, &p.topic, &p.index, &next}, func() error {
			if info, ok := topics[p.topic]; ok && info.ID == id {
				positions[p] = next
			}
			return nil
		})
	return positions, err
}

// A span is the offsets of one partition in a batch, from first up to but not including end.
type span struct{ first, end int64 }

// checkPositions makes sure that the batch follows on from what the database holds.
func (s *session) checkPositions(ctx context.Context, tx *outbox.Tx, spans map[partition]span) (map[partition]int64, error) {
	stored, err := readPositions(ctx, tx, tx.Schema, s.topics)
	if err != nil {
		return nil, err
	}
	assigned := s.assigned()
	for p, sp := range spans {
		if stored[p] < assigned[p] {
			return nil, errBehind
		}
		if stored[p] < sp.first {
			detail := fmt.Sprintf("offsets %d to %d of partition %d left Kafka before they were read", stored[p], sp.first-1, p.index)
			if err := s.noteGap(ctx, tx, p.topic, detail); err != nil {
				return nil, err
			}
		}
	}
	return stored, nil
}

func (s *session) advancePositions(ctx context.Context, tx pgx.Tx, spans map[partition]span) error {
	partitions := slices.Collect(maps.Keys(spans))
	_, err := tx.Exec(ctx, `
		INSERT INTO `+s.Outbox.DB.Schema+`.positions AS p (topic_id, topic, partition, next_offset)
		SELECT * FROM unnest($1::uuid[], $2::text[], $3::int[], $4::bigint[]) ORDER BY 1, 3
		ON CONFLICT (topic_id, partition) DO UPDATE SET next_offset = greatest(p.next_offset, excluded.next_offset)`,
		database.Column(partitions, func(p partition) [16]byte { return s.topics[p.topic].ID }),
		database.Column(partitions, func(p partition) string { return string(p.topic) }),
		database.Column(partitions, func(p partition) int32 { return p.index }),
		database.Column(partitions, func(p partition) int64 { return spans[p].end }))
	return err
}

// forgetReplacedTopics drops the positions in topics that have since been deleted. There is no
// knowing what they held beyond those positions, so each counts as a gap.
func (s *session) forgetReplacedTopics(ctx context.Context) error {
	return s.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		for topic, info := range s.topics {
			dropped, err := tx.Exec(ctx, "DELETE FROM "+tx.Schema+".positions WHERE topic = $1 AND topic_id <> $2", string(topic), info.ID)
			if err == nil && dropped.RowsAffected() > 0 {
				err = s.noteGap(ctx, tx, topic, "the topic was deleted and made again")
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *session) noteGap(ctx context.Context, tx *outbox.Tx, topic kafka.Topic, detail string) error {
	tx.AfterCommit(func() {
		s.Log.Error("records were lost", "topic", s.Cluster.Name(topic), "detail", detail)
		s.metrics.gaps.Inc()
	})
	_, err := tx.Exec(ctx, "INSERT INTO "+tx.Schema+".gaps (topic, detail) VALUES ($1, $2)", string(topic), detail)
	return err
}
