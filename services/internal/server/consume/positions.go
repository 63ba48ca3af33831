package consume

import (
	"context"
	"errors"
	"maps"
	"slices"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

var errBehind = errors.New("the database has lost records that were written to it, as after a restore")

// readPositions leaves out partitions of which nothing has been stored; their position is zero.
func readPositions(ctx context.Context, q database.Querier, schema string, topics map[registry.Topic]kafka.TopicInfo) (map[partition]int64, error) {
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
			if err := s.noteMissingOffsets(ctx, tx, p, stored[p], sp.first); err != nil {
				return nil, err
			}
		}
	}
	return stored, nil
}

func (s *session) advancePositions(tx *outbox.Tx, spans map[partition]span) {
	partitions := slices.Collect(maps.Keys(spans))
	tx.Last.Queue(`
		INSERT INTO `+tx.Schema+`.positions AS p (topic_id, topic, partition, next_offset)
		SELECT * FROM unnest($1::uuid[], $2::text[], $3::int[], $4::bigint[]) ORDER BY 1, 3
		ON CONFLICT (topic_id, partition) DO UPDATE SET next_offset = greatest(p.next_offset, excluded.next_offset)`,
		xslices.Map(partitions, func(p partition) [16]byte { return s.topics[p.topic].ID }),
		xslices.Map(partitions, func(p partition) string { return string(p.topic) }),
		xslices.Map(partitions, func(p partition) int32 { return p.index }),
		xslices.Map(partitions, func(p partition) int64 { return spans[p].end }))
}
