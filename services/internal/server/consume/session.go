package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

const (
	// stepTimeout bounds every request, so a connection that has gone silent becomes an error.
	stepTimeout = 30 * time.Second
	// verifyInterval is how soon a restored database or a replaced topic is noticed without traffic.
	verifyInterval = 2 * time.Second
	// verifyTimeout is for checks that can be left for later, and checkTimeout for those that records wait for.
	verifyTimeout, checkTimeout = 3 * time.Second, 10 * time.Second
	commitTimeout               = 3 * time.Second
)

// A session is one membership of the group, during which the topics keep their ids.
type session struct {
	*Consumer
	client     *kgo.Client
	topics     map[registry.Topic]kafka.TopicInfo
	polledAt   time.Time
	continuity continuity
	// marked is raised when there are offsets to commit.
	marked loop.Signal

	mu sync.Mutex
	// next holds, for each assigned partition, the offset below which the database should have everything.
	next map[partition]int64
}

type partition struct {
	topic registry.Topic
	index int32
}

func (c *Consumer) join(ctx context.Context) (*session, error) {
	if err := c.Prepare(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	topics, err := c.Cluster.Describe(ctx, c.Admin, c.Topics...)
	if err != nil {
		return nil, err
	}
	if len(topics) < len(c.Topics) {
		return nil, fmt.Errorf("the brokers still say that some %w", kafka.ErrMissingTopics)
	}
	s := &session{Consumer: c, topics: topics, next: map[partition]int64{}, marked: loop.NewSignal()}
	s.continuity.cursors = map[partition]cursor{}
	if err := s.recordTopicIDs(ctx); err != nil {
		return nil, err
	}
	s.checkEveryLog(ctx)
	s.client, err = c.Cluster.NewClient(
		kgo.ConsumerGroup(c.Cluster.Group(c.Service)),
		kgo.ConsumeTopics(c.Cluster.Names(c.Topics...)...),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.SessionTimeout(c.SessionTimeout),
		kgo.HeartbeatInterval(min(time.Second, c.SessionTimeout/3)),
		kgo.RebalanceTimeout(max(c.SessionTimeout, 20*time.Second)),
		kgo.BlockRebalanceOnPoll(),
		// Only offsets marked after their transaction are committed, and off the batch's path. The
		// client's own commits only repeat one of commitMarks that has failed.
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(5*time.Second),
		// A partition can end in a transaction's marker, and the position must still reach that end.
		kgo.KeepControlRecords(),
		kgo.WithHooks(&s.continuity),
		kgo.FetchMaxBytes(2<<20),
		kgo.FetchMaxPartitionBytes(256<<10),
		// A partition that is newly assigned is read only once the fetch in flight has ended.
		kgo.FetchMaxWait(2*time.Second),
		kgo.AdjustFetchOffsetsFn(s.chooseStart),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { c.joined.Store(true) }),
		kgo.OnPartitionsRevoked(s.revoked),
		kgo.OnPartitionsLost(s.lost),
	)
	return s, err
}

func (s *session) close() {
	s.client.AllowRebalance()
	// Leaving lets the other replicas take over at once, but is not worth waiting for Kafka.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := s.client.LeaveGroupContext(ctx); err != nil {
		s.Log.Warn("cannot leave the consumer group", "error", err)
	}
	s.client.Close()
	s.metrics.forgetPartitions()
}

func (s *session) run(ctx context.Context) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() { s.watchLag(ctx) })
	watching.Go(func() { s.commitMarks(ctx) })

	for verified := time.Now(); ctx.Err() == nil; {
		s.heartbeat()
		connections := s.continuity.connections.Load()
		if err := s.consume(ctx, s.poll(ctx), connections); err != nil {
			return err
		}
		s.client.AllowRebalance()
		if time.Since(verified) >= verifyInterval && ctx.Err() == nil {
			if err := s.verify(ctx); err != nil {
				return err
			}
			verified = time.Now()
		}
	}
	return nil
}

// commitMarks commits offsets at most twice a second, and sleeps while there are none.
func (s *session) commitMarks(ctx context.Context) {
	for {
		select {
		case <-s.marked:
		case <-ctx.Done():
			return
		}
		if retry.Sleep(ctx, 500*time.Millisecond) != nil {
			return
		}
		commit, cancel := context.WithTimeout(ctx, commitTimeout)
		_ = s.client.CommitMarkedOffsets(commit) // The client tries again.
		cancel()
	}
}

// poll returns the next records. While they come in a steady trickle it lets them gather for a moment,
// since a transaction costs as much as fifty records. It adds no delay after a quiet spell, with a backlog,
// or when CatchUp is waiting.
func (s *session) poll(ctx context.Context) kgo.Fetches {
	const usualGather, secondFetchTimeout = 30 * time.Millisecond, 10 * time.Millisecond
	limit := s.Writers * s.BatchRecords
	if !s.Busy() {
		select {
		case <-time.After(time.Until(s.polledAt.Add(cmp.Or(s.GatherFor, usualGather)))):
		case <-s.awaited:
		}
	}
	topics := s.Cluster.Names(s.Topics...)
	s.client.ResumeFetchTopics(topics...)
	// A fetch that is already buffered holds just the first records that came during the wait, and a second poll gets the rest.
	wasBuffered := s.client.BufferedFetchRecords() > 0
	fetches := s.pollWithin(ctx, verifyInterval, limit)
	isTrickle := func() bool { return fetches.NumRecords() > 0 && fetches.NumRecords() < s.BatchRecords/4 }
	if wasBuffered && isTrickle() {
		fetches = append(fetches, s.pollWithin(ctx, secondFetchTimeout, limit-fetches.NumRecords())...)
	}
	if isTrickle() {
		// The client would fetch again at once, and so twice for each batch. Usually this is in time to stop it.
		s.client.PauseFetchTopics(topics...)
	}
	s.polledAt = time.Now()
	return fetches
}

func (s *session) pollWithin(ctx context.Context, timeout time.Duration, limit int) kgo.Fetches {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.client.PollRecords(ctx, limit)
}

func (s *session) consume(ctx context.Context, fetches kgo.Fetches, connections uint64) error {
	for _, f := range fetches.Errors() {
		if _, lost := errors.AsType[*kgo.ErrDataLoss](f.Err); lost {
			s.continuity.forget(partition{s.Cluster.Topic(f.Topic), f.Partition})
		}
		if !errors.Is(f.Err, context.DeadlineExceeded) && !errors.Is(f.Err, context.Canceled) {
			s.Log.Warn("cannot fetch", "topic", f.Topic, "partition", f.Partition, "error", f.Err)
		}
	}
	var replaced error
	fetches.EachTopic(func(t kgo.FetchTopic) {
		if t.TopicID != [16]byte{} && t.TopicID != s.topics[s.Cluster.Topic(t.Topic)].ID {
			replaced = fmt.Errorf("%w: %s", errReplaced, t.Topic)
		}
	})
	s.busy.Store(fetches.NumRecords() >= s.BatchRecords)
	if replaced != nil || fetches.NumRecords() == 0 {
		return replaced
	}
	return s.storeChecked(ctx, fetches, connections)
}

// chooseStart moves each newly assigned partition back to the database's position, if that is
// behind the group's offset.
func (s *session) chooseStart(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	stored, err := readPositions(ctx, s.Outbox.DB, s.Outbox.DB.Schema, s.topics)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, partitions := range offsets {
		for index, offset := range partitions {
			p := partition{s.Cluster.Topic(name), index}
			start := max(0, offset.EpochOffset().Offset)
			if stored[p].next < start {
				s.Log.Warn("the database is behind the group's offset, so reading again from the database's position",
					"topic", name, "partition", index, "offset", start, "position", stored[p].next)
				start = stored[p].next
				partitions[index] = kgo.NewOffset().At(start).WithEpoch(-1)
			}
			s.next[p] = start
			s.continuity.forget(p)
		}
	}
	return offsets, nil
}

func (s *session) revoked(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
	commit, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if err := client.CommitMarkedOffsets(commit); err != nil {
		s.Log.Warn("cannot commit offsets, so some records will be read again", "error", err)
	}
	s.lost(ctx, client, partitions)
}

func (s *session) lost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, indexes := range partitions {
		for _, index := range indexes {
			delete(s.next, partition{s.Cluster.Topic(name), index})
		}
	}
}

func (s *session) assigned() map[partition]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.next)
}

// advanceNext notes that the positions have been stored.
func (s *session) advanceNext(positions map[partition]position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p, at := range positions {
		if _, ours := s.next[p]; ours {
			s.next[p] = at.next
		}
	}
}
