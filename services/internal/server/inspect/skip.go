package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// A Gap is the offsets of a partition, from First up to End, that lie between an owner's stored
// position and its group's offset. Unless they are skipped, the owner goes back for them.
type Gap struct {
	Topic      registry.Topic
	Partition  int32
	First, End int64

	topicID [16]byte
}

// PlanSkip finds the gaps of an owner, which must be stopped. db is the owner's.
func (in *Inspector) PlanSkip(ctx context.Context, db *database.DB, o service.Definition) ([]Gap, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	group := in.cluster.Group(o.Name)
	members, committed, err := in.group(ctx, group)
	if err != nil {
		return nil, err
	}
	if members > 0 {
		return nil, fmt.Errorf("group %s has %d running members: stop every replica of %s first", group, members, o.Name)
	}
	topics, err := in.cluster.Describe(ctx, in.client, o.Reads...)
	if err != nil {
		return nil, err
	}
	var gaps []Gap
	for _, topic := range o.Reads {
		for index := range int32(topics[topic].Partitions) {
			offset, _ := committed.Lookup(in.cluster.Name(topic), index)
			g := Gap{Topic: topic, Partition: index, End: offset.At, topicID: topics[topic].ID}
			err := db.QueryRow(ctx, "SELECT coalesce(max(next_offset), 0) FROM "+o.Schema+".positions WHERE topic_id = $1 AND partition = $2",
				g.topicID, index).Scan(&g.First)
			if err != nil {
				return nil, fmt.Errorf("read the positions of %s, which takes its own role: %w", o.Name, err)
			}
			if g.First < g.End {
				gaps = append(gaps, g)
			}
		}
	}
	return gaps, nil
}

// Skip moves an owner's positions past the gaps, and records each in its schema.
func (in *Inspector) Skip(ctx context.Context, db *database.DB, o service.Definition, gaps []Gap) error {
	// A person may have taken a while to agree.
	now, err := in.PlanSkip(ctx, db, o)
	if err != nil {
		return err
	}
	if !slices.Equal(now, gaps) {
		return fmt.Errorf("the offsets of %s have moved meanwhile, so nothing was skipped", o.Name)
	}
	return db.InTx(ctx, func(tx pgx.Tx) error {
		var batch pgx.Batch
		for _, g := range gaps {
			batch.Queue(`INSERT INTO `+o.Schema+`.positions AS p (topic_id, topic, partition, next_offset) VALUES ($1, $2, $3, $4)
				ON CONFLICT (topic_id, partition) DO UPDATE SET next_offset = greatest(p.next_offset, excluded.next_offset)`,
				g.topicID, string(g.Topic), g.Partition, g.End)
			batch.Queue("INSERT INTO "+o.Schema+".gaps (topic, detail) VALUES ($1, $2)", string(g.Topic),
				fmt.Sprintf("offsets %d to %d of partition %d were skipped on command", g.First, g.End-1, g.Partition))
		}
		return tx.SendBatch(ctx, &batch).Close()
	})
}
