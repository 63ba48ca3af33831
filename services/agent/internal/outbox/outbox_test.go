package outbox

import (
	"context"
	"slices"
	"testing"
	"time"

	operatorpb "example.com/muster/proto/operator"
)

func saying(text string) *operatorpb.ListenerMessage {
	return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_Logging{Logging: &operatorpb.LoggingBody{Text: text}}}
}

func drain(o *Outbox) (said []string) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for m := o.Take(ctx); m != nil; m = o.Take(ctx) {
		said = append(said, m.GetLogging().GetText()+" at "+m.GetTimestamp()[len("2026-01-01T00:00:"):])
	}
	return said
}

func TestOrderAndTimesWhileTheClockRunsBackward(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 31, 0, time.UTC)
	o := New(func() time.Time { now = now.Add(-time.Second); return now }, DefaultLimits)
	o.Put(State, Slot{Key: "node"}, saying("old node"))
	o.Put(State, Slot{Key: "task", KeepsPlace: true}, saying("old task"))
	o.Put(Farewell, Slot{}, saying("removal"))
	o.Put(Farewell, Slot{}, saying("removal"))
	o.Put(State, Slot{Key: "node"}, saying("new node"))
	o.Put(State, Slot{Key: "task", KeepsPlace: true}, saying("newer task"))
	o.PutInventory([]*operatorpb.ListenerMessage{saying("part 1"), saying("part 2")})
	want := []string{
		"newer task at 30.000001", "removal at 30.000002", "removal at 30.000003", "new node at 30.000004",
		"part 1 at 30.000005", "part 2 at 30.000005",
	}
	if got := drain(o); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for class := range classes {
		if left := o.Bytes(class); left != 0 {
			t.Errorf("an empty outbox counts %d bytes of %s", left, class)
		}
	}
}

func TestEachClassHasItsOwnRoom(t *testing.T) {
	o := New(time.Now, Limits{State: 1, Farewell: 1, Remark: 1})
	got := []bool{
		o.Put(Remark, Slot{}, saying("first")), o.Put(Remark, Slot{}, saying("second")),
		o.Put(State, Slot{Key: "a"}, saying("first")), o.Put(State, Slot{Key: "b"}, saying("second")),
		o.Put(State, Slot{Key: "a"}, saying("replacement")), o.Put(Farewell, Slot{}, saying("first")),
	}
	if want := []bool{true, false, true, false, true, true}; !slices.Equal(got, want) {
		t.Errorf("accepted %v, want %v", got, want)
	}
}
