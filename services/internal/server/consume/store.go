package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/resends"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// An entry is a record and what it decoded to. A transaction marker decodes to nothing.
type entry struct {
	record    *kgo.Record
	partition partition
	report    *report.Report
	change    *fleet.NodeChange
	task      *musterv1.TaskChange
	device    *musterv1.DeviceChange
	unusable  error
	// trace is the parent span of any records that this one causes to be published.
	trace string
}

func (s *session) decode(r *kgo.Record) entry {
	e := entry{record: r, partition: partition{s.Cluster.Topic(r.Topic), r.Partition}}
	switch {
	case r.Attrs.IsControl():
	case e.partition.topic == registry.NodeChangesTopic:
		change, err := record.DecodeNodeChange(r)
		e.change, e.unusable = &change, err
	case e.partition.topic == registry.TaskChangesTopic:
		e.task, e.unusable = record.DecodeTaskChange(r)
	case e.partition.topic == registry.DeviceChangesTopic:
		e.device, e.unusable = record.DecodeDeviceChange(r)
	default:
		decoded, err := record.DecodeReport(e.partition.topic, r, s.MaxAhead)
		e.report, e.unusable = &decoded, err
	}
	return e
}

// store returns once the records are in the database, or the session must end.
func (s *session) store(ctx context.Context, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	s.metrics.setInFlight(records)
	defer s.metrics.setInFlight(nil)
	writers, ctx := errgroup.WithContext(ctx)
	for _, share := range s.divide(records) {
		writers.Go(func() error {
			for len(share) > 0 {
				size := s.batchSize(share)
				if err := s.storeBatch(ctx, share[:size]); err != nil {
					return err
				}
				share = share[size:]
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	s.client.MarkCommitRecords(records...)
	s.marked.Raise()
	return nil
}

// batchBytes bounds memory, as a record takes ten times its size while it is being worked on.
const batchBytes = 2 << 20

// batchSize cuts records into as few batches as will do, all of one size.
func (s *session) batchSize(records []*kgo.Record) int {
	bytes := 0
	for _, r := range records {
		bytes += len(r.Value)
	}
	batches := 1 + max((len(records)-1)/s.BatchRecords, bytes/batchBytes)
	return (len(records) + batches - 1) / batches
}

// divide divides a backlog by partition, as replicas would. The same index of every topic goes to
// the same writer, since it holds the same keys.
func (s *session) divide(records []*kgo.Record) [][]*kgo.Record {
	if len(records) < s.BatchRecords/2 {
		return [][]*kgo.Record{records}
	}
	shares, writerOf := make([][]*kgo.Record, s.Writers), map[int32]int{}
	for _, r := range records {
		w, ok := writerOf[r.Partition]
		if !ok {
			for i := range shares {
				if len(shares[i]) < len(shares[w]) {
					w = i
				}
			}
			writerOf[r.Partition] = w
		}
		shares[w] = append(shares[w], r)
	}
	return shares
}

func (s *session) storeBatch(ctx context.Context, records []*kgo.Record) error {
	entries := make([]entry, len(records))
	for i, r := range records {
		entries[i] = s.decode(r)
		span, parent := record.StartReadSpan(ctx, s.Service, r)
		entries[i].trace = parent
		if span != nil {
			defer span.End()
		}
	}
	return s.storeEntries(ctx, entries)
}

func (s *session) storeEntries(ctx context.Context, entries []entry) error {
	var outcome error
	if err := retry.Forever(ctx, s.Log, "store a batch", func() error {
		s.heartbeat()
		// A batch that has begun is finished even while the service stops.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
		defer cancel()
		outcome = s.write(ctx, entries)
		if endsSession(outcome) || isBadData(outcome) {
			return nil // Trying the same batch again cannot help.
		}
		return outcome
	}); err != nil {
		return err
	}
	switch {
	case !isBadData(outcome):
		return outcome
	case len(entries) > 1:
		// One of these records passed the checks, but cannot be stored. Halving the batch finds which.
		half := len(entries) / 2
		if err := s.storeEntries(ctx, entries[:half]); err != nil {
			return err
		}
		return s.storeEntries(ctx, entries[half:])
	case entries[0].unusable == nil:
		entries[0].unusable = outcome
		if database.IsBadData(outcome) {
			entries[0].unusable = fmt.Errorf("the database refused it: %w", outcome)
		}
		return s.storeEntries(ctx, entries)
	}
	return outcome
}

// isBadData says whether a batch failed for what is in one of its records, so that retrying cannot help.
func isBadData(err error) bool {
	return database.IsBadData(err) || errors.Is(err, record.ErrUnreadable)
}

// smallBatch is the most records whose statements cost more to plan than to run.
const smallBatch = 200

func (s *session) write(ctx context.Context, entries []entry) error {
	lasts := map[partition]*kgo.Record{}
	for _, e := range entries {
		lasts[e.partition] = e.record
	}
	positions := map[partition]position{}
	for p, last := range lasts {
		positions[p] = positionAfter(last)
	}
	inTx := s.Outbox.InTx
	if len(entries) <= smallBatch {
		inTx = s.Outbox.InSmallTx
	}
	err := inTx(ctx, func(tx *outbox.Tx) error {
		tx.Routine = true
		tx.Traces = tracesByKey(entries)
		stored, err := s.checkPositions(ctx, tx)
		if err != nil {
			return err
		}
		batch, err := s.filter(ctx, tx, entries, stored)
		if err != nil {
			return err
		}
		if err := s.Apply(ctx, tx, batch); err != nil {
			return err
		}
		s.advancePositions(tx, positions)
		return nil
	})
	if err != nil {
		return err
	}
	s.metrics.observeStored(entries)
	s.advanceNext(positions)
	return nil
}

// filter dead-letters the unusable records, drops known resends, and returns the rest as a batch.
//
// Records that are being read again, as after a rewind, are treated apart. An unusable one has already
// been dead-lettered. One from before the last pruning is left out, because it could bring back a node
// or a task that has since ended and been pruned.
func (s *session) filter(ctx context.Context, tx *outbox.Tx, entries []entry, stored map[partition]position) (batch Batch, err error) {
	isReread := func(e entry) bool { return e.record.Offset < stored[e.partition].next }
	var horizon time.Time
	if slices.ContainsFunc(entries, isReread) {
		// The share lock keeps the horizon still until this batch has been written.
		if err := tx.QueryRow(ctx, "SELECT pruned_before FROM "+tx.Schema+".horizon FOR SHARE").Scan(&horizon); err != nil {
			return batch, err
		}
	}
	var copies []resends.Copy
	for _, e := range entries {
		switch {
		case isReread(e) && (e.unusable != nil || e.record.Timestamp.Before(horizon)):
		case e.unusable != nil:
			if err := s.deadLetter(tx, e); err != nil {
				return batch, err
			}
		case e.report != nil:
			copies = append(copies, resends.Copy{Report: e.report, Key: e.record.Key, Reread: isReread(e)})
		case e.change != nil:
			batch.NodeChanges = append(batch.NodeChanges, *e.change)
		case e.task != nil:
			batch.TaskChanges = append(batch.TaskChanges, e.task)
		case e.device != nil:
			batch.DeviceChanges = append(batch.DeviceChanges, e.device)
		}
	}
	batch.Reports, err = resends.Drop(ctx, tx.Tx, copies)
	return batch, err
}

// tracesByKey files each trace under the keys that its record's output can have.
func tracesByKey(entries []entry) map[string]string {
	traces := map[string]string{}
	for _, e := range entries {
		if e.trace == "" {
			continue
		}
		traces[string(e.record.Key)] = e.trace
		if e.report != nil && e.report.Message.GetUpdatePod() != nil {
			traces[fleet.TaskKey(e.report.Backend, e.report.Message.GetUpdatePod().GetTaskUuid())] = e.trace
		}
	}
	return traces
}

func (s *session) deadLetter(tx *outbox.Tx, e entry) error {
	key, letter := record.DeadLetter(s.Service, e.record, e.unusable)
	letter.Origin = &musterv1.RecordOrigin{Topic: e.record.Topic, Partition: e.record.Partition, Offset: e.record.Offset}
	tx.AfterCommit(func() {
		s.DeadLetters.Inc()
		s.Log.Warn("dead-lettered a record", "topic", e.record.Topic, "partition", e.record.Partition,
			"offset", e.record.Offset, "reason", letter.GetReason())
	})
	return tx.Publish(registry.DeadLettersTopic, key, letter)
}
