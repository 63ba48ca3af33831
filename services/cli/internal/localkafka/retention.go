package localkafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/base/loop"
)

const (
	// retentionInterval bounds how far senders can overfill a partition before they are held.
	retentionInterval = 200 * time.Millisecond
	// unannouncedInterval is for what is written without AwaitRoom.
	unannouncedInterval = 3 * time.Second
	// trimSteps is how finely a partition is cut. kfake does not tell the size of a range of offsets.
	trimSteps = 256
)

// A Reader is a consumer group that runs as long as the broker does, so that senders can wait for it.
type Reader struct {
	Group  string
	Topics []string
}

// retention replaces kfake's own, which deletes records whether or not they have been read.
type retention struct {
	cluster *kfake.Cluster
	admin   *kadm.Client
	readers []Reader
	room    *gate
	// writing is raised before a sender writes.
	writing loop.Signal
	log     *slog.Logger
	// warned has the groups, other than readers, that have been named for keeping a partition too large.
	warned map[string]bool
}

func (r *retention) run(ctx context.Context) {
	loop.Loop{
		Action:       "trim the embedded broker's topics",
		Interval:     retentionInterval,
		Idle:         r.room.isOpen,
		IdleInterval: unannouncedInterval,
		Wake:         r.writing,
		Pace:         retentionInterval,
		Pass:         func(ctx context.Context) (bool, error) { return false, r.pass(ctx) },
	}.Run(ctx, r.log, new(health.Registry))
}

// pass trims each partition that is over its limit, and holds senders while a reader has more than
// that limit left to read.
func (r *retention) pass(ctx context.Context) error {
	topics, err := r.admin.ListTopics(ctx)
	if err != nil {
		return err
	}
	var (
		groups []*kfake.GroupInfo
		full   error
	)
	for topic := range topics {
		limit := r.limit(topic)
		for _, p := range r.cluster.PartitionInfos(topic) {
			if limit < 0 || p.NumBytes <= limit {
				continue
			}
			if groups == nil {
				if groups, err = r.groups(ctx); err != nil {
					return err
				}
			}
			unread := r.firstUnread(groups, topic, p)
			if p, err = r.trim(topic, p, limit, unread); err != nil {
				return err
			}
			for group, offset := range unread {
				switch {
				case bytesFrom(p, offset) <= limit:
				case slices.ContainsFunc(r.readers, func(reader Reader) bool { return reader.Group == group }):
					full = fmt.Errorf("group %s has over %d bytes of topic %s left to read", group, limit, topic)
				case !r.warned[group]:
					// Nobody may ever start this group again, so senders cannot wait for it.
					r.warned[group] = true
					r.log.Warn("a topic is growing on disk because a consumer group has not read it; run the group or delete it",
						"topic", topic, "group", group)
				}
			}
		}
	}
	r.room.set(full)
	return nil
}

// limit is the topic's retention.bytes, which is negative if it keeps everything.
func (r *retention) limit(topic string) int64 {
	if info := r.cluster.TopicInfo(topic); info != nil && info.Configs["retention.bytes"] != nil {
		if limit, err := strconv.ParseInt(*info.Configs["retention.bytes"], 10, 64); err == nil {
			return limit
		}
	}
	return retainedBytes
}

func (r *retention) groups(ctx context.Context) ([]*kfake.GroupInfo, error) {
	listed, err := r.admin.ListGroups(ctx)
	groups := []*kfake.GroupInfo{}
	for name := range listed {
		if info := r.cluster.GroupInfo(name); info != nil {
			groups = append(groups, info)
		}
	}
	return groups, err
}

// firstUnread returns, for each group that reads the topic, the first offset that it still needs. A
// group that has committed nothing in this partition needs all of it.
func (r *retention) firstUnread(groups []*kfake.GroupInfo, topic string, p *kfake.PartitionInfo) map[string]int64 {
	unread := map[string]int64{}
	for _, reader := range r.readers {
		if slices.Contains(reader.Topics, topic) {
			unread[reader.Group] = p.LogStartOffset
		}
	}
	subscribes := func(m kfake.GroupMember) bool { return slices.Contains(m.SubscribedTopics, topic) }
	for _, g := range groups {
		if len(g.Commits[topic]) > 0 || slices.ContainsFunc(g.Members, subscribes) {
			unread[g.Group] = max(p.LogStartOffset, g.Commits[topic][p.Partition].Offset)
		}
	}
	return unread
}

// trim deletes the oldest records that every group has read until the partition fits, and returns
// what is left.
func (r *retention) trim(topic string, p *kfake.PartitionInfo, limit int64, unread map[string]int64) (*kfake.PartitionInfo, error) {
	// The last record stays, since an empty partition restarts at offset 0.
	keepFrom := p.HighWatermark - 1
	for _, offset := range unread {
		keepFrom = min(keepFrom, offset)
	}
	step := max(1, (p.HighWatermark-p.LogStartOffset)/trimSteps)
	for p.NumBytes > limit && p.LogStartOffset < keepFrom {
		if err := r.cluster.DeleteRecords(topic, p.Partition, min(keepFrom, p.LogStartOffset+step)); err != nil {
			return nil, fmt.Errorf("topic %s: %w", topic, err)
		}
		if p = r.cluster.PartitionInfo(topic, p.Partition); p == nil {
			return nil, fmt.Errorf("topic %s was deleted", topic)
		}
	}
	return p, nil
}

// bytesFrom is the size of the records from an offset on. It is exact for the oldest record, and
// assumes records of equal size otherwise.
func bytesFrom(p *kfake.PartitionInfo, offset int64) int64 {
	share := float64(p.HighWatermark-offset) / float64(max(1, p.HighWatermark-p.LogStartOffset))
	return int64(share * float64(p.NumBytes))
}
