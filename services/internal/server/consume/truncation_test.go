package consume_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/kafkatest"
	"example.com/muster/services/registry"
)

// A truncation is an owner that has read three records, of which its broker is about to lose the last two.
type truncation struct {
	*owner
	disk     *kafkatest.Restorable
	snapshot string
	stop     func()
}

func newTruncation(t *testing.T) *truncation {
	t.Parallel()
	disk := kafkatest.NewRestorable(t)
	o := &truncation{owner: ownerOn(t, disk.Broker), disk: disk}
	o.report(0, "kept")
	o.snapshot = disk.Snapshot(t)
	o.report(0, "lost", "lost")
	o.stop = o.start()
	o.expectApplied("kept", "lost", "lost")
	return o
}

// replaceTail loses the two records, and writes others before the consumer can look.
func (o *truncation) replaceTail(hostnames ...string) {
	o.disk.Restore(o.t, o.snapshot, func(b *kafkatest.Broker) { b.Write(o.t, registry.NodesTopic, 0, reportsOf(hostnames...)...) })
}

func (o *owner) appliedNew() []string {
	return append([]string{}, slices.DeleteFunc(o.applied(), func(name string) bool { return name == "kept" || name == "lost" })...)
}

func (o *owner) expectOneTruncation() {
	o.t.Helper()
	gaps := o.gaps()
	if len(gaps) != 1 || !strings.HasPrefix(gaps[0], "partition 0 lost its newest records") {
		o.t.Fatalf("the gaps are %q", gaps)
	}
	notices := ownertest.Published[musterv1.Report](o.t, o.tables)
	ownertest.Expect(o.t, "the notices", 1, len(notices))
	ownertest.Expect(o.t, "the topic that is named", "nodes", notices[0].GetGap().GetTopic())
}

var regrowths = map[string][]string{
	"still empty":         {},
	"shorter than before": {"a"},
	"as long as before":   {"a", "b"},
	"longer than before":  {"a", "b", "c"},
}

// Nothing here calls CatchUp until the end, as that would find the loss itself.
func TestALogThatLosesItsTailIsAGapAndItsNewRecordsAreRead(t *testing.T) {
	t.Parallel()
	for name, written := range regrowths {
		for state, restart := range map[string]bool{"running": false, "stopped": true} {
			t.Run(name+", consumer "+state, func(t *testing.T) {
				o := newTruncation(t)
				if restart {
					o.stop()
				}
				o.replaceTail(written...)
				if restart {
					o.start()
				}
				o.await("the gap is recorded", func() bool { return len(o.gaps()) > 0 })
				o.report(0, "later")
				o.catchUp()
				ownertest.Expect(t, "the new records", append(slices.Clone(written), "later"), o.appliedNew())
				o.expectOneTruncation()
			})
		}
	}
}

func TestCatchingUpDoesNotTakeAReusedOffsetForRead(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"shorter than before", "as long as before"} {
		t.Run(name, func(t *testing.T) {
			o := newTruncation(t)
			o.stop()
			o.replaceTail(regrowths[name]...)
			ctx, cancel := context.WithCancel(t.Context())
			returned := make(chan error, 1)
			go func() { returned <- o.consumer.CatchUp(ctx, registry.NodesTopic) }()
			o.await("it has found the gap, or returned", func() bool { return len(returned) > 0 || len(o.gaps()) > 0 })
			cancel()
			if err := <-returned; !errors.Is(err, context.Canceled) {
				t.Errorf("with no replica running, catching up gave %v", err)
			}
		})
	}
}

func TestCatchingUpStopsWaitingForRecordsThatAreLost(t *testing.T) {
	t.Parallel()
	disk := kafkatest.NewRestorable(t)
	o := ownerOn(t, disk.Broker)
	o.report(0, "kept")
	snapshot := disk.Snapshot(t)
	stop := o.start()
	o.expectApplied("kept")
	stop()
	o.report(0, "lost")

	// CatchUp reads the positions only once it has the ends, so this lock shows when that is.
	lock, err := o.tables.DB.Begin(t.Context())
	ownertest.Must(t, err)
	_, err = lock.Exec(t.Context(), `LOCK example.positions`)
	ownertest.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	returned := make(chan error, 1)
	go func() { returned <- o.consumer.CatchUp(ctx, registry.NodesTopic) }()
	o.await("it has listed the ends", func() bool {
		return len(o.column(`
			SELECT mode FROM pg_locks l JOIN pg_database d ON d.oid = l.database WHERE d.datname = current_database() AND NOT granted`)) > 0
	})
	disk.Restore(t, snapshot, func(*kafkatest.Broker) {})
	ownertest.Must(t, lock.Rollback(t.Context()))
	ownertest.Must(t, <-returned)
}

// dated returns a report whose record is an hour old.
func (o *owner) dated(hostname string) *kgo.Record {
	value, err := o.broker.Kafka.Encoding.Marshal(reportsOf(hostname)[0])
	ownertest.Must(o.t, err)
	r := o.broker.Kafka.NewRecord(registry.NodesTopic, "key", value, o.broker.Kafka.Encoding)
	r.Timestamp = time.Now().Add(-time.Hour)
	return r
}

func TestANewLeadersRecordsAreReadWhateverTheirDates(t *testing.T) {
	t.Parallel()
	disk := kafkatest.NewRestorable(t)
	o := ownerOn(t, disk.Broker)
	ownertest.Must(t, o.broker.Client.ProduceSync(t.Context(), o.dated("old")).FirstErr())
	stop := o.start()
	o.expectApplied("old")
	stop()
	snapshot := disk.Snapshot(t)
	o.report(0, "lost", "lost")
	o.start()
	o.expectApplied("old", "lost", "lost")

	disk.Restore(t, snapshot, func(b *kafkatest.Broker) {
		b.ShufflePartitionLeaders()
		ownertest.Must(t, b.Client.ProduceSync(t.Context(), o.dated("a"), o.dated("b"), o.dated("c")).FirstErr())
	})
	// The record from before the election is not read again.
	o.expectApplied("old", "lost", "lost", "a", "b", "c")
	o.expectOneTruncation()
}

func TestRestartsElectionsAndRetentionOfReadRecordsAreNoGap(t *testing.T) {
	o := newTruncation(t)
	o.disk.Snapshot(t)
	o.report(0, "a")
	o.catchUp()
	o.broker.ShufflePartitionLeaders()
	o.report(0, "b")
	o.await("the new leader's record is read", func() bool { return len(o.applied()) >= 5 })
	o.broker.Expire(t, registry.NodesTopic, 0, 5)
	o.stop()
	o.start()
	o.catchUp()
	o.report(0, "c")
	o.expectApplied("kept", "lost", "lost", "a", "b", "c")
	ownertest.Expect(t, "the gaps", []string{}, o.gaps())
}

func TestAnEarlierReleasesPositionIsGuardedFromItsFirstJoining(t *testing.T) {
	o := newTruncation(t)
	o.stop()
	o.exec(`ALTER TABLE example.positions DROP last_offset, DROP last_epoch, DROP last_checksum, DROP last_written_at`)
	o.exec(`DROP TABLE example.receipts`)
	if err := o.tables.DB.CheckMigrated(t.Context(), migrations); err == nil {
		t.Error("the old schema passes for migrated")
	}
	o.start()
	o.await("the schema is migrated", func() bool { return o.tables.DB.CheckMigrated(t.Context(), migrations) == nil })
	o.expectApplied("kept", "lost", "lost")

	o.replaceTail("a", "b")
	o.catchUp()
	ownertest.Expect(t, "the new records", []string{"a", "b"}, o.appliedNew())
	o.expectOneTruncation()
}
