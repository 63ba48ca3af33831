package consume

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/storage/database"
)

// A continuity says when fetched records may not follow on from those before, so that the log is checked
// only then. A log cannot lose its tail without a new leader or a restart. The first shows in the records'
// leader epoch, and the second in a new connection.
type continuity struct {
	// connections counts those that the session's client has made.
	connections atomic.Uint64
	// comparedAt is when verify last found nothing amiss, and comparedWith is the count from before that. Only verify uses them.
	comparedAt   time.Time
	comparedWith uint64

	mu      sync.Mutex
	cursors map[partition]cursor
}

// A cursor is what a partition's next record must match.
type cursor struct {
	next  int64
	epoch int32
	// connections is the count from before the log was last checked.
	connections uint64
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (c *continuity) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil {
		c.connections.Add(1)
	}
}

// follow moves past one fetch's records of a partition, and says whether they surely follow on. If not,
// the caller must check the log. connections is the count from before they were polled.
func (c *continuity) follow(p partition, records []*kgo.Record, connections uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	first, last := records[0], records[len(records)-1]
	before, known := c.cursors[p]
	c.cursors[p] = cursor{next: last.Offset + 1, epoch: last.LeaderEpoch, connections: connections}
	return known && before == cursor{next: first.Offset, epoch: first.LeaderEpoch, connections: c.connections.Load()}
}

// isChecked says whether the partition's log has been checked since the last new connection.
func (c *continuity) isChecked(p partition) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, known := c.cursors[p]
	return known && at.connections == c.connections.Load()
}

// setChecked notes a check that began at the given count of connections.
func (c *continuity) setChecked(partitions []partition, connections uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range partitions {
		at := c.cursors[p]
		at.connections = connections
		c.cursors[p] = at
	}
}

func (c *continuity) forget(p partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.cursors, p)
}

// storeChecked stores fetched records, and first checks the log wherever they may not follow on.
func (s *session) storeChecked(ctx context.Context, fetches kgo.Fetches, connections uint64) error {
	records := make([]*kgo.Record, 0, fetches.NumRecords())
	for _, fetch := range fetches {
		var fetched []*kgo.Record
		firsts := map[partition]int64{}
		kgo.Fetches{fetch}.EachPartition(func(f kgo.FetchTopicPartition) {
			p := partition{s.Cluster.Topic(f.Topic), f.Partition}
			if len(f.Records) > 0 && !s.continuity.follow(p, f.Records, connections) {
				firsts[p] = f.Records[0].Offset
			}
			fetched = append(fetched, f.Records...)
		})
		if len(firsts) > 0 {
			// The check is of the last record stored, so the earlier fetches must be stored first.
			if err := s.store(ctx, records); err != nil {
				return err
			}
			records = nil
			if err := s.awaitCheck(ctx, fetched, firsts); err != nil {
				return err
			}
		}
		records = append(records, fetched...)
	}
	return s.store(ctx, records)
}

// awaitCheck looks for lost records before the given offsets. It waits out an outage of the database, as
// a batch does. If Kafka cannot answer for long it gives up, since the other partitions are waiting too.
func (s *session) awaitCheck(ctx context.Context, waiting []*kgo.Record, firsts map[partition]int64) error {
	s.metrics.setInFlight(waiting)
	defer s.metrics.setInFlight(nil)
	giveUpAt := time.Now().Add(stepTimeout)
	return retry.Forever(ctx, s.Log, "check that no record is missing", func() error {
		s.heartbeat()
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		stored, err := s.checkPositions(ctx, s.Outbox.DB)
		if err != nil && !endsSession(err) {
			giveUpAt = time.Now().Add(stepTimeout)
			return err
		}
		if err == nil {
			err = s.checkLogs(ctx, s.topics, stored, slices.Collect(maps.Keys(firsts)))
		}
		if err == nil {
			err = s.skipExpired(ctx, stored, firsts)
		}
		if err != nil && (endsSession(err) || time.Now().After(giveUpAt)) {
			return retry.Permanent(err)
		}
		return err
	})
}

// endsSession says whether an error shows that the session no longer describes the database or the topics.
func endsSession(err error) bool {
	const undefinedColumn = "42703" // The database has been restored from an earlier release's backup.
	return errors.Is(err, errBehind) || errors.Is(err, errTruncated) || errors.Is(err, errReplaced) ||
		database.IsMissingSchema(err) || database.HasCode(err, undefinedColumn)
}
