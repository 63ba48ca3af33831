package resends_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"pgregory.net/rapid"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/server/resends"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

type consumer struct{ *ownertest.Tables }

func newConsumer(t *testing.T) consumer {
	return consumer{ownertest.New(t, "example", fstest.MapFS{}, nil)}
}

func (c consumer) read(t ownertest.T, copies ...resends.Copy) (counted []report.Report) {
	t.Helper()
	ownertest.Must(t, c.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
		counted, err = resends.Drop(t.Context(), tx.Tx, copies)
		return err
	}))
	return counted
}

// expect reads the copies, and requires those that count to have been received at these seconds.
func (c consumer) expect(t *testing.T, what string, seconds []int, copies ...resends.Copy) {
	t.Helper()
	got := xslices.Map(c.read(t, copies...), func(r report.Report) int { return ownertest.Seconds(r.Received) })
	if !slices.Equal(got, seconds) {
		t.Errorf("%s: those of %v count, want %v", what, got, seconds)
	}
}

func copyOf(backend, uuid string, second int) resends.Copy {
	at := ownertest.At(second)
	return resends.Copy{Key: []byte(backend + "/node"), Report: &report.Report{
		Backend: backend, Stamp: report.Stamp{Time: at, Received: at}, ByReceipt: true, Message: &operatorpb.ListenerMessage{Uuid: uuid},
	}}
}

func TestOnlyTheFirstCopyCounts(t *testing.T) {
	c := newConsumer(t)
	c.expect(t, "in one batch", []int{1, 2}, copyOf("b", "x", 1), copyOf("b", "y", 2), copyOf("b", "x", 3))
	c.expect(t, "in the next", []int{5}, copyOf("b", "y", 4), copyOf("b", "z", 5))
	c.expect(t, "the same record again", []int{2}, copyOf("b", "y", 2), copyOf("b", "y", 4))
	c.expect(t, "another backend's", []int{6}, copyOf("other", "x", 6))
	c.expect(t, "without uuids", []int{7, 8}, copyOf("b", "", 7), copyOf("b", "", 8))
	dated := copyOf("b", "x", 9)
	dated.ByReceipt = false
	c.expect(t, "with a time of its own", []int{9}, dated)
}

func TestAWriteThatLandsLateDoesNotStopItsResend(t *testing.T) {
	c := newConsumer(t)
	c.expect(t, "the first resend", []int{10}, copyOf("b", "x", 10))
	c.expect(t, "the originals", []int{2}, copyOf("b", "x", 1), copyOf("b", "y", 2))
	c.expect(t, "the second resend", []int{11}, copyOf("b", "y", 11))
}

func TestTwoConnectionsThatRaceKeepAKeysOrder(t *testing.T) {
	c := newConsumer(t)
	onOld := copyOf("b", "x", 10)
	onOld.Received = onOld.Received.Add(5 * time.Millisecond)
	counted := c.read(t, onOld, copyOf("b", "x", 10), copyOf("b", "y", 10))
	if len(counted) != 2 || !counted[1].Time.After(onOld.Received) {
		t.Errorf("y should count as later than x: %+v", counted)
	}
	c.expect(t, "the resend of y", nil, copyOf("b", "y", 20))
}

func TestARewindFindsResendsWhoseReceiptsAreGone(t *testing.T) {
	c := newConsumer(t)
	c.read(t, copyOf("b", "newest", 9))
	first, resend := copyOf("b", "x", 1), copyOf("b", "x", 2)
	first.Reread, resend.Reread = true, true
	c.expect(t, "read again", []int{1}, first, resend)
}

// A listener reports one node through gateways that fail. Each writes some of what it is sent, in order. What
// has no ack may land in Kafka at any time, even among the next gateway's records.
func TestTheLastMessageWinsWhateverFails(t *testing.T) {
	c := newConsumer(t)
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		connections, landsLate := rapid.IntRange(1, 4).Draw(t, "connections"), rapid.Bool().Draw(t, "writes land late")
		var (
			log, late             []resends.Copy
			made, unacked, replay []string
			clock                 int
		)
		for connection := range connections {
			sent, resent := slices.Clone(unacked), len(unacked)
			for range rapid.IntRange(max(0, 1-connection), 3).Draw(t, "new messages") {
				uuid := fmt.Sprint(len(made))
				sent, made = append(sent, uuid), append(made, uuid)
			}
			sent, replay = append(sent, replay...), unacked[max(0, resent-1):]
			acked, written := len(sent), len(sent)
			if connection < connections-1 {
				written = rapid.IntRange(0, len(sent)).Draw(t, "written")
				acked = rapid.IntRange(0, written).Draw(t, "acked")
			}
			var lagging []resends.Copy
			for i, uuid := range sent[:written] {
				landed := rapid.IntRange(0, len(late)).Draw(t, "late records")
				log, late = append(log, late[:landed]...), late[landed:]
				clock++
				if landsLate && i >= acked {
					lagging = append(lagging, copyOf(backend, uuid, clock))
				} else {
					log = append(log, copyOf(backend, uuid, clock))
				}
			}
			log, late, unacked = append(log, late...), lagging, sent[acked:]
		}

		var counted []report.Report
		for batch := range slices.Chunk(log, rapid.IntRange(1, len(log)).Draw(t, "batch size")) {
			counted = append(counted, c.read(t, batch...)...)
		}
		slices.SortFunc(counted, func(a, b report.Report) int { return a.Compare(b.Stamp) })
		uuids := xslices.Map(counted, func(r report.Report) string { return r.Message.GetUuid() })
		ownertest.Expect(t, "the newest message", made[len(made)-1], uuids[len(uuids)-1])
		if !landsLate {
			ownertest.Expect(t, "the messages that count", made, uuids)
		}
	})
}

func TestReceiptsAreKeptByCountAndNotByAge(t *testing.T) {
	c := newConsumer(t)
	resentOnOpening := copyOf("b", "replayed", 2)
	resentOnOpening.Opening = true
	c.read(t, copyOf("quiet", "unacked", 0), copyOf("b", "old", 0), copyOf("b", "replayed", 1))
	c.read(t, resentOnOpening)
	var busy []resends.Copy
	for i := range 10_000 {
		busy = append(busy, copyOf("b", fmt.Sprint(i), 10+i))
	}
	c.read(t, busy...)
	prune := func() {
		ownertest.Must(t, c.InTx(t.Context(), func(tx *outbox.Tx) error {
			_, err := owner.Prune(time.Hour, nil)(t.Context(), tx, nil)
			return err
		}))
	}

	prune()
	c.expect(t, "within the hour", nil, copyOf("b", "old", 20_000))
	_, err := c.DB.Exec(t.Context(), "UPDATE example.receipts SET noted_at = now() - interval '1 year'")
	ownertest.Must(t, err)
	prune()
	c.expect(t, "a year on", []int{20_004},
		copyOf("quiet", "unacked", 20_001), copyOf("b", "replayed", 20_002), copyOf("b", "0", 20_003), copyOf("b", "old", 20_004))
}
