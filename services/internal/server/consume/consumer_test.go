package consume_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/registry"
)

func TestABacklogIsAppliedOnceAndInOrderPerPartition(t *testing.T) {
	o := newOwner(t)
	var sent [2][]string
	for partition := range sent {
		for i := range 50 {
			sent[partition] = append(sent[partition], fmt.Sprint("p", partition, "-", i))
		}
		o.report(int32(partition), sent[partition]...)
	}
	o.start()
	o.catchUp()
	for partition, want := range sent {
		got := slices.DeleteFunc(o.applied(), func(name string) bool { return !strings.HasPrefix(name, fmt.Sprint("p", partition)) })
		ownertest.Expect(t, "one partition's records", want, got)
	}
}

func TestARestartCarriesOnWhereItStopped(t *testing.T) {
	o := newOwner(t)
	o.report(0, "a", "b")
	stop := o.start()
	o.expectApplied("a", "b")
	stop()
	ownertest.Expect(t, "the group's offset", 2, o.committed())

	o.report(0, "c")
	o.start()
	o.expectApplied("a", "b", "c")
	ownertest.Expect(t, "the gaps", []string{}, o.gaps())
}

func TestAnOutageIsWaitedOutAndNothingIsCommittedMeanwhile(t *testing.T) {
	o := newOwner(t)
	o.down.Store(true)
	o.report(0, "a", "b")
	stop := o.start()
	o.await("the batch has been tried three times", func() bool { return o.failures.Load() >= 3 })

	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := o.consumer.CatchUp(brief, registry.NodesTopic); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("catching up during the outage gave %v", err)
	}
	stop()
	ownertest.Expect(t, "the group's offset", 0, o.committed())

	before := o.failures.Load()
	o.start()
	o.await("the next replica has tried", func() bool { return o.failures.Load() > before })
	o.down.Store(false)
	o.expectApplied("a", "b")
	ownertest.Expect(t, "the dead letters", 0, len(ownertest.Published[musterv1.DeadLetter](t, o.tables)))
}

func TestBadRecordsAreDeadLetteredAndTheirNeighboursKept(t *testing.T) {
	o := newOwner(t)
	o.report(0, "a")
	o.broker.WriteBytes(t, registry.NodesTopic, 0, []byte{0xff})
	o.report(0, "b", "too-long-for-the-column", "c")
	o.start()
	o.expectApplied("a", "b", "c")

	letters := ownertest.Published[musterv1.DeadLetter](t, o.tables)
	ownertest.Expect(t, "the number of dead letters", 2, len(letters))
	for i, want := range []struct {
		offset int64
		reason string
	}{{1, "not a Report"}, {3, "the database refused it"}} {
		if got := letters[i]; got.GetOrigin().GetOffset() != want.offset || !strings.Contains(got.GetReason(), want.reason) {
			t.Errorf("got the dead letter %v, want %+v", got, want)
		}
	}
}

func TestANodeChangeWithADamagedLabelIsDeadLettered(t *testing.T) {
	o := newOwner(t)
	change := func(hostname string) *musterv1.NodeChange {
		return &musterv1.NodeChange{Node: &musterv1.NodeState{Backend: "b", Hostname: hostname}}
	}
	const labelsField = 6
	damaged := change("damaged")
	damaged.GetNode().ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, labelsField, protowire.BytesType), []byte{0xff}))
	o.broker.Write(t, registry.NodeChangesTopic, 0, change("a"), damaged, change("b"))
	o.start()
	o.expectApplied("a", "b")
	ownertest.Expect(t, "the dead letters", 1, len(ownertest.Published[musterv1.DeadLetter](t, o.tables)))
}

func TestARestoredDatabaseIsFilledAgain(t *testing.T) {
	o := newOwner(t)
	o.report(0, "a", "b", "c")
	o.start()
	o.expectApplied("a", "b", "c")
	o.await("the offsets are committed", func() bool { return o.committed() == 3 })

	// The backup is from when only the first record had been stored. No new record comes to show the loss.
	o.exec(`DELETE FROM example.applied WHERE hostname <> 'a'; UPDATE example.positions SET next_offset = least(next_offset, 1)`)
	o.expectApplied("a", "b", "c")
	ownertest.Expect(t, "the gaps", []string{}, o.gaps())
}

func TestADroppedSchemaIsMadeAndFilledAgain(t *testing.T) {
	o := newOwner(t)
	o.report(0, "a", "b")
	o.start()
	o.expectApplied("a", "b")
	o.await("the offsets are committed", func() bool { return o.committed() == 2 })

	o.exec(`DROP SCHEMA example CASCADE`)
	o.report(0, "c")
	o.await("the schema is back", func() bool { return o.tables.DB.CheckMigrated(t.Context(), migrations) == nil })
	o.expectApplied("a", "b", "c")
}

func TestARewindRepeatsNeitherDeadLettersNorWhatWasPruned(t *testing.T) {
	o := newOwner(t)
	o.report(0, "pruned")
	// Records are dated to the millisecond.
	horizon := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	o.exec(`UPDATE example.horizon SET pruned_before = $1`, horizon)
	o.await("the horizon has passed", func() bool { return time.Now().After(horizon) })
	o.broker.WriteBytes(t, registry.NodesTopic, 0, []byte{0xff})
	o.report(0, "recent")
	stop := o.start()
	o.expectApplied("pruned", "recent")
	stop()

	o.rewind()
	o.report(0, "new")
	o.start()
	o.expectApplied("pruned", "recent", "recent", "new")
	ownertest.Expect(t, "the dead letters", 1, len(ownertest.Published[musterv1.DeadLetter](t, o.tables)))
}

func TestRecordsThatExpiredUnreadAreAGap(t *testing.T) {
	o := newOwner(t)
	o.report(0, "lost", "lost", "kept")
	o.broker.Expire(t, registry.NodesTopic, 0, 2)
	// This partition has no record left to show its gap.
	o.report(1, "lost")
	o.broker.Expire(t, registry.NodesTopic, 1, 1)
	o.start()
	o.expectApplied("kept")

	want := []string{"offsets 0 to 0 of partition 1 had left Kafka", "offsets 0 to 1 of partition 0 had left Kafka"}
	ownertest.Expect(t, "the gaps", want, slices.Sorted(slices.Values(o.gaps())))
	told := ownertest.Published[musterv1.Report](t, o.tables)
	ownertest.Expect(t, "the reports to node-state", 2, len(told))
	ownertest.Expect(t, "the topic that they name", "nodes", told[0].GetGap().GetTopic())
}

func TestAReplacedTopicIsAGapAndIsReadFromItsStart(t *testing.T) {
	o := newOwner(t)
	o.report(0, "a", "b")
	o.start()
	o.expectApplied("a", "b")

	o.broker.Replace(t, registry.NodesTopic)
	o.report(0, "c")
	o.expectApplied("a", "b", "c")
	ownertest.Expect(t, "the gaps", []string{"the topic was deleted and made again"}, o.gaps())
}

func TestASecondReplicaTakesOverWithoutLossOrRepeat(t *testing.T) {
	o := newOwner(t)
	stopFirst := o.start()
	o.report(0, "a")
	o.expectApplied("a")

	o.start()
	_, err := o.broker.WaitGroupStable(t.Context(), o.broker.Kafka.Group("example"), 2)
	ownertest.Must(t, err)
	o.report(1, "b")
	o.expectApplied("a", "b")
	stopFirst()
	o.report(0, "c")
	o.expectApplied("a", "b", "c")
	o.report(1, "d")
	o.expectApplied("a", "b", "c", "d")
}
