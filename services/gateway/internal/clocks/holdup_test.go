package clocks

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func (g gateway) holdUp(from, until float64) { g.NoteHoldUp("b", at(from), at(until)) }

// expectKept requires a late message to keep its time. If its clock is fast, it may be doubted.
func (g gateway) expectKept(second, ahead, delay float64) {
	g.Helper()
	if d := g.receive(second+delay, made(second, ahead)); !d.Time.Equal(at(second)) {
		g.Fatalf("second %v of a clock that is %v s ahead was dated %v", second, ahead, d.Time.Sub(start).Seconds())
	}
}

// followedAt sends a live message each second, and returns the first of those seconds to be dated rightly.
func (g gateway) followedAt(from, ahead float64) (float64, Dating) {
	g.Helper()
	for second := from; second < from+600; second++ {
		if d := g.live(second, ahead); d.Time.Equal(at(second)) {
			return second, d
		}
	}
	g.Fatal("the clock was never followed")
	return 0, Dating{}
}

// The connections that had room went on reporting during the outage, so the others' messages seem to go back in time.
func TestAnEvenDelayFromAnOutageIsNoStep(t *testing.T) {
	for _, ahead := range []float64{0, 3, 50} {
		g := newGateway(t)
		g.live(0, ahead)
		g.live(10, ahead)
		g.holdUp(0, 12)
		for second := 2.0; second < 50; second += 2 {
			g.expectKept(second, ahead, 11)
		}
		g.expect(g.live(60, ahead), 60)
	}
}

func TestAnEvenDelayThatKeepsTheOrderIsNoStep(t *testing.T) {
	for _, ahead := range []float64{0, 50} {
		g := newGateway(t)
		g.live(0, ahead)
		g.live(5, ahead)
		g.expectKept(0, ahead, 8)
		for second := 6.0; second < 50; second++ {
			g.expectKept(second, ahead, 11)
		}
	}
}

func TestAHoldUpAsLongAsTheOffsetDoesNotPutAClockRight(t *testing.T) {
	g := newGateway(t)
	g.live(0, 5)
	g.holdUp(0, 6)
	g.expectKept(1, 5, 5)
	g.expect(g.live(7, 5), 7)
	// The agent has caught up, so nothing more can be backlog.
	g.expect(g.live(9, 0), 9)
}

func TestAClockThatIsSetDuringAHoldUpIsStillFollowed(t *testing.T) {
	for _, c := range []struct{ before, after, followedAt float64 }{{0, -3600, 14}, {0, -20, 71}, {20, 0, 71}} {
		g := newGateway(t)
		g.live(10, c.before)
		g.holdUp(0, 11)
		second, d := g.followedAt(11, c.after)
		if second != c.followedAt || len(d.Misdated) != int(second-11) {
			t.Errorf("%+v: followed at second %v, and %d messages were dated again", c, second, len(d.Misdated))
		}
	}
}

func TestAHoldUpIsForgottenOnceItsBacklogIsGone(t *testing.T) {
	g := newGateway(t)
	g.live(0, 0)
	g.holdUp(0, 10)
	g.live(100, 0)
	if second, _ := g.followedAt(101, -20); second != 104 {
		t.Errorf("followed at second %v", second)
	}
}

func TestHoldUpsThatAreFarApartDoNotExplainTheTimeBetweenThem(t *testing.T) {
	g := newGateway(t)
	g.live(0, 0)
	g.holdUp(0, 10)
	g.live(1000, 0)
	g.holdUp(1000, 1002)
	if second, _ := g.followedAt(1003, -500); second != 1006 {
		t.Errorf("followed at second %v", second)
	}
}

// Each connection is stuck for a part of the outage, and then works off its queue at about the pace at which it fills.
func TestNoOutageMisdatesAnAgentWithSeveralConnections(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		ahead := []float64{0, 50}[seed%2]
		type arrival struct{ made, received float64 }
		var arrivals []arrival
		for range 1 + random.IntN(4) {
			stuckAt, delay, gain := 1+random.IntN(15), 3+20*random.Float64(), 0.1*random.Float64()
			for second := 1; second < 45; second++ {
				a := arrival{float64(second), float64(second)}
				if second >= stuckAt {
					a.received += max(0, delay-gain*float64(second-stuckAt))
				}
				arrivals = append(arrivals, a)
			}
		}
		slices.SortFunc(arrivals, func(a, b arrival) int { return cmp.Compare(a.received, b.received) })

		g := newGateway(t)
		g.live(0, ahead)
		for _, a := range arrivals {
			g.holdUp(0, min(a.received, 15))
			if d := g.receive(a.received, made(a.made, ahead)); !d.Time.Equal(at(a.made)) {
				t.Fatalf("seed %d: second %v was dated %v", seed, a.made, d.Time.Sub(start).Seconds())
			}
		}
	}
}
