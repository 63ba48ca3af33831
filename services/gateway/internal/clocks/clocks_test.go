package clocks

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
)

var start = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// at is the true time of a given second of a test.
func at(second float64) time.Time {
	return start.Add(time.Duration(second * float64(time.Second))).Round(time.Microsecond)
}

// made is a message from a given second, by a clock that is some seconds ahead.
func made(second, ahead float64) Message {
	return Message{UUID: fmt.Sprint(second, ahead), Timestamp: at(second + ahead), Wire: fmt.Append(nil, second)}
}

type gateway struct {
	*testing.T
	*Set
}

func newGateway(t *testing.T) gateway { return gateway{t, NewSet(time.Minute)} }

func (g gateway) receive(second float64, m Message) Dating {
	m.Received = at(second)
	return g.Date("b", m)
}

func (g gateway) live(second, ahead float64) Dating { return g.receive(second, made(second, ahead)) }

func (g gateway) expect(d Dating, second float64) {
	g.Helper()
	if !d.Time.Equal(at(second)) || d.Doubted {
		g.Errorf("dated second %v with doubt %v, want second %v and no doubt", d.Time.Sub(start).Seconds(), d.Doubted, second)
	}
}

func TestAClockThatIsRightIsLeftAlone(t *testing.T) {
	g := newGateway(t)
	g.expect(g.receive(0, made(0, 0.3)), 0.3)
	g.expect(g.receive(10, made(9, 0)), 9)
	g.expect(g.receive(20, made(-30, 0)), -30)
	if d := g.live(21, 0); d.Offset != (Offset{}) || d.Skew != 0 {
		t.Errorf("got %+v", d)
	}
}

func TestThePastKeepsItsTimesEvenAtASteadyPace(t *testing.T) {
	g := newGateway(t)
	for second := range 10 {
		g.expect(g.live(float64(second), -3600), float64(second-3600))
	}
}

func TestAClockThatIsPutRightIsFollowedAtOnce(t *testing.T) {
	for _, ahead := range []float64{3, 50, 60} {
		g := newGateway(t)
		g.expect(g.live(0, ahead), 0)
		g.expect(g.live(1, ahead), 1)
		g.expect(g.live(1.1, 0), 1.1)
		g.expect(g.receive(1.2, made(1, ahead)), 1)
		g.expect(g.receive(1.2, made(1.05, ahead)), 1.05)
		g.expect(g.live(1.3, 0), 1.3)
	}
}

func TestAResendKeepsItsTimeHoweverLateItIs(t *testing.T) {
	for _, delay := range []float64{1, 10, 49, 50, 51, 100} {
		g := newGateway(t)
		g.expect(g.live(0, 50), 0)
		g.expect(g.live(0.5, 50), 0.5)
		g.expect(g.receive(delay, made(0, 50)), 0)
		g.expect(g.live(delay+0.1, 50), delay+0.1)
	}
}

func TestAnotherGatewayGivesAResendTheSameTime(t *testing.T) {
	offset := newGateway(t).live(0, 50).Offset
	other := newGateway(t)
	other.Share(map[string]*musterv1.ClockOffset{"b": {Offset: durationpb.New(offset.Lead), FoundAt: timestamppb.New(offset.FoundAt)}})
	other.expect(other.receive(20, made(0, 50)), 0)
	// What the gateway then finds for itself is newer than what was shared.
	other.expect(other.live(30, 0), 30)
	other.expect(other.live(31, 0), 31)
}

// After an outage that is longer than the offset, some resends happen to look as if they were on time.
func TestResendsAfterALongOutageAreNoStep(t *testing.T) {
	g := newGateway(t)
	g.live(0, 50)
	for i, second := range []float64{10, 150, 149, 199, 151} {
		// Those that a right clock could have sent just now must not be ended by what is dated later.
		if d := g.receive(200+float64(i)/1000, made(second, 50)); !d.Time.Equal(at(second)) || d.Doubted != (second <= 150) {
			t.Errorf("the message of second %v gave %+v", second, d)
		}
	}
}

// An agent reads all its GPUs at once, and an outage can hold two such rounds up for equally long.
func TestTwoRoundsWithTheSameDelayAreNoStep(t *testing.T) {
	g := newGateway(t)
	g.live(10, 0)
	for _, second := range []float64{4, 8} {
		for node := range 24 {
			g.expect(g.receive(second+11+float64(node)/1000, made(second, 0)), second)
		}
	}
}

func TestARecordingKeepsItsTimes(t *testing.T) {
	g := newGateway(t)
	g.live(0, 0)
	for second := 1.0; second < 10; second++ {
		m := made(second, -3600)
		m.Recorded = true
		g.expect(g.receive(second, m), second-3600)
	}
	g.expect(g.receive(10, Message{Timestamp: at(40), Recorded: true}), 10)
}

func TestASteadyOffsetKeepsTheOrderOfScrambledMessages(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		ahead := 25 + 30*random.Float64()
		var messages []Message
		for i := range 40 {
			messages = append(messages, made(-float64(i)/2, ahead))
		}
		messages = append(messages, messages[:20]...)
		random.Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] })

		g := newGateway(t)
		dates := map[time.Time]time.Time{}
		for i, m := range messages {
			d := g.receive(float64(i)/1e6, m)
			if first, isResend := dates[m.Timestamp]; (isResend && !first.Equal(d.Time)) || d.Time.After(at(1)) {
				t.Fatalf("seed %d: %v was dated %v, and before that %v", seed, m.Timestamp, d.Time, first)
			}
			dates[m.Timestamp] = d.Time
		}
		slices.SortFunc(messages, func(a, b Message) int { return a.Timestamp.Compare(b.Timestamp) })
		for i, m := range messages[1:] {
			if earlier := messages[i].Timestamp; earlier != m.Timestamp && !dates[earlier].Before(dates[m.Timestamp]) {
				t.Fatalf("seed %d: %v and %v have changed places", seed, earlier, m.Timestamp)
			}
		}
	}
}

func TestAClockThatIsSetWrongIsFollowedWithinSeconds(t *testing.T) {
	for _, c := range []struct{ before, after float64 }{{0, -3600}, {0, -30}, {50, 20}, {50, -3600}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			g := newGateway(t)
			g.live(0, c.before)
			for _, second := range []float64{1, 2, 3} {
				if d := g.live(second, c.after); d.Time.After(at(second)) || len(d.Misdated) > 0 {
					t.Errorf("at second %v: %+v", second, d)
				}
			}
			d := g.live(4, c.after)
			g.expect(d, 4)
			if len(d.Misdated) != 3 || string(d.Misdated[1].Wire) != "2" || !d.Misdated[1].Time.Equal(at(2)) {
				t.Errorf("the first messages are not dated again: %+v", d.Misdated)
			}
			g.expect(g.live(5, c.after), 5)
			g.expect(g.live(10, 0), 10)
		})
	}
}

func TestAnImpossibleClockKeepsItsOrderOnceItIsSteady(t *testing.T) {
	for _, ahead := range []float64{3600, time.Unix(0, 0).Sub(start).Seconds()} {
		g := newGateway(t)
		for second := range 5 {
			g.expect(g.live(float64(second), ahead), float64(second))
		}
		g.expect(g.receive(30, made(3, ahead)), 3)
		g.expect(g.live(40, 0), 40)
	}
}

func TestOneOldMessageIsDoubtedButDoesNotWin(t *testing.T) {
	g := newGateway(t)
	g.live(0, 0)
	if d := g.live(1, -3600); !d.Doubted || !d.Time.Equal(at(-3599)) || d.Skew != -time.Hour {
		t.Errorf("got %+v", d)
	}
	if d := g.live(2, 0); d.Doubted || d.Skew != 0 || len(d.Misdated) > 0 {
		t.Errorf("a live message left %+v", d)
	}
}

func TestAnImpossibleTimeTeachesNothing(t *testing.T) {
	g := newGateway(t)
	for i, timestamp := range []time.Time{{}, time.Unix(0, 0), at(3600), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)} {
		if d := g.receive(float64(i), Message{Timestamp: timestamp}); !d.Restamped || !d.Time.Equal(at(float64(i))) {
			t.Errorf("%v gave %+v", timestamp, d)
		}
	}
	g.expect(g.receive(5, made(-600, 0)), -600)
}

func TestHeldMessagesAreBoundedAndReleased(t *testing.T) {
	g := newGateway(t)
	g.live(0, 0)
	for round := range 2 {
		ahead := -3600 * float64(round+1)
		second := float64(10 * (round + 1))
		for i := range 40 {
			m := made(second+float64(i)/20, ahead)
			m.Wire = make([]byte, 1<<20)
			g.receive(second+float64(i)/20, m)
		}
		if held := len(g.live(second+4, ahead).Misdated); held != 15 {
			t.Errorf("round %d: %d messages of 1 MiB were held", round, held)
		}
	}
}
