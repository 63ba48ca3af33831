package consume

import (
	"context"
	"errors"
	"maps"
	"slices"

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
	columns := database.Columns{"topic_id": &id, "topic": &p.topic, "partition": &p.index, "next_offset": &next}
	err := database.ForEach(ctx, q, columns, "SELECT {columns} FROM "+schema+".positions", nil, func() error {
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
			if err := s.recordMissingOffsets(ctx, tx, p, stored[p], sp.first); err != nil {
				return nil, err
			}
		}
	}
	return stored, nil
}

func (s *session) advancePositions(tx *outbox.Tx, spans map[partition]span) {
	rows := database.RowsOf(slices.Collect(maps.Keys(spans)), func(row *database.Row, p partition) {
		row.UUID("topic_id", s.topics[p.topic].ID)
		row.Text("topic", string(p.topic))
		row.Int("partition", p.index)
		row.BigInt("next_offset", spans[p].end)
	})
	// Writers take the rows' locks in one order, so that they cannot deadlock.
	rows.Queue(&tx.Last, `
		INSERT INTO `+tx.Schema+`.positions AS p {values} ORDER BY topic_id, partition
		ON CONFLICT (topic_id, partition) DO UPDATE SET next_offset = greatest(p.next_offset, excluded.next_offset)`)
}
