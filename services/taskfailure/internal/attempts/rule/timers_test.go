package rule

import (
	"math/rand/v2"
	"testing"
	"time"

	"example.com/muster/services/internal/base/times"
)

var defaultTimers = Timers{ReturnWithin: time.Minute, DeadAfter: 6 * time.Minute}

// A span is an unbroken time in which Muster listened. The zero span is for a known outage.
type span struct{ from, through time.Time }

// absenceAt is node-state's answer about a removed node, given its present span.
func (s span) absenceAt(now, removedAt time.Time) *Absence {
	if s.through.IsZero() {
		return &Absence{RemovedAt: removedAt}
	}
	return &Absence{
		RemovedAt: removedAt,
		Counted:   max(0, s.through.Sub(times.Latest(s.from, removedAt))),
		Uncounted: now.Sub(s.through),
	}
}

func clock(t *testing.T, text string) time.Time {
	t.Helper()
	if text == "" {
		return time.Time{}
	}
	at, err := time.Parse(time.DateTime, "2026-01-01 "+text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

// In each case the node was removed at 11:00:00, and a task was first reported on it at 12:00:00.
func TestATaskOnARemovedNode(t *testing.T) {
	for _, c := range []struct {
		name          string
		now           string
		from, through string
		returned      bool
		want          Decision
	}{
		{name: "the node still has time", now: "12:00:59", from: "09:00:00", through: "12:00:59", want: Wait},
		{name: "the node has stayed away for a minute", now: "12:01:00", from: "09:00:00", through: "12:01:00", want: Expire},
		{name: "the node has returned", now: "12:01:00", returned: true, want: Cancel},
		{name: "a return is not acted on early", now: "12:00:30", returned: true, want: Wait},
		{name: "the gateways may have just stopped", now: "12:01:10", from: "09:00:00", through: "12:00:59", want: Wait},
		{name: "the gateways stopped after the minute", now: "12:01:10", from: "09:00:00", through: "12:01:00", want: Expire},
		{name: "an outage goes on, or the backend is offline", now: "18:00:00", want: Wait},
		{name: "an outage has just ended", now: "18:00:59", from: "18:00:00", through: "18:00:59", want: Wait},
		{name: "an outage ended a minute ago", now: "18:01:00", from: "18:00:00", through: "18:01:00", want: Expire},
		{name: "a short break starts the minute again", now: "12:01:30", from: "12:00:55", through: "12:01:30", want: Wait},
	} {
		t.Run(c.name, func(t *testing.T) {
			now := clock(t, c.now)
			var absence *Absence
			if !c.returned {
				absence = span{clock(t, c.from), clock(t, c.through)}.absenceAt(now, clock(t, "11:00:00"))
			}
			if got := defaultTimers.OnRemovedNode(now.Sub(clock(t, "12:00:00")), absence); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

// In each case node-state lists the node as dead at 12:06:00.
func TestATaskOnADeadNode(t *testing.T) {
	shortDeadAfter := Timers{ReturnWithin: time.Minute, DeadAfter: 10 * time.Second}
	for _, c := range []struct {
		name   string
		timers Timers
		placed string
		want   Decision
	}{
		{"it was there before the node failed", defaultTimers, "09:00:00", Expire},
		{"it came a minute ago", defaultTimers, "12:05:00", Expire},
		{"it has only just come", defaultTimers, "12:05:01", Wait},
		{"it waits no longer than the node did", shortDeadAfter, "12:05:50", Expire},
		{"it waits as long as the node did", shortDeadAfter, "12:05:51", Wait},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := c.timers.OnDeadNode(clock(t, "12:06:00").Sub(clock(t, c.placed))); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

// A task is reported on a removed node. Outages of up to years follow, between spans of listening
// that are each shorter than the node is allowed. Only a last, full span may end the task.
func TestNoLengthOfOutageEndsATask(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		below := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
		anyLength := func() time.Duration { return below(time.Second << random.IntN(28)) }

		timers := Timers{ReturnWithin: time.Second + below(10*time.Minute)}
		reportedAt := second(0)
		removedAt := reportedAt.Add(-anyLength())
		expect := func(want Decision, when string, now time.Time, s span) {
			if got := timers.OnRemovedNode(now.Sub(reportedAt), s.absenceAt(now, removedAt)); got != want {
				t.Fatalf("seed %d, %s: got %s at %s, with %+v and %+v", seed, when, got, now, s, timers)
			}
		}

		now := reportedAt
		from := reportedAt.Add(-anyLength())
		for range 1 + random.IntN(5) {
			now = now.Add(below(timers.ReturnWithin))
			listened := span{from, now}
			expect(Wait, "before an outage", now, listened)
			now = now.Add(anyLength())
			expect(Wait, "in an outage that is yet to be noticed", now, listened)
			now = now.Add(anyLength())
			expect(Wait, "in a known outage", now, span{})
			from = now
		}
		now = now.Add(timers.ReturnWithin)
		expect(Expire, "after a full span", now, span{from, now})
	}
}
