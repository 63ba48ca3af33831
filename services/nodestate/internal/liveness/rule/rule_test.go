package rule

import (
	"testing"
	"time"
)

var clock = Clock{OutageAfter: 10 * time.Second, OfflineAfter: 120 * time.Second, MassPercent: 55}

// at is a number of seconds after an origin.
func at(seconds int64) time.Time { return time.Unix(1_800_000_000+seconds, 0) }

func TestABreakInReadingStartsItAfresh(t *testing.T) {
	for now, want := range map[int64]Reading{
		109: {Since: at(0), CheckedAt: at(109)},
		110: {Since: at(110), CheckedAt: at(110)},
		// Another replica has checked later.
		99: {Since: at(0), CheckedAt: at(100)},
	} {
		if got := clock.CaughtUp(Reading{Since: at(0), CheckedAt: at(100)}, at(now)); got != want {
			t.Errorf("at %d: got %v, want %v", now, got, want)
		}
	}
}

func TestTheWindowNeedsAGatewayAndAReader(t *testing.T) {
	gateway := func(firstSeen, beat, lastSeen int64) Gateway {
		return Gateway{FirstSeenAt: at(firstSeen), BeatAt: at(beat), LastSeenAt: at(lastSeen), BeatInterval: time.Second}
	}
	keepingUp := Reading{Since: at(20), CheckedAt: at(100)}
	for name, c := range map[string]struct {
		reading  Reading
		gateways []Gateway
		want     Window
	}{
		"no gateway":                  {keepingUp, nil, Window{}},
		"three heartbeats are missed": {keepingUp, []Gateway{gateway(0, 97, 97)}, Window{}},
		"node-state is behind":        {Reading{Since: at(20), CheckedAt: at(90)}, []Gateway{gateway(0, 99, 99)}, Window{}},
		"node-state started last":     {keepingUp, []Gateway{gateway(0, 98, 99)}, Window{at(20), at(98)}},
		"the gateway started last":    {keepingUp, []Gateway{gateway(30, 99, 99)}, Window{at(30), at(99)}},
		"the gateway's clock leads":   {keepingUp, []Gateway{gateway(30, 500, 99)}, Window{at(30), at(99)}},
		"the oldest that is up": {
			keepingUp, []Gateway{gateway(50, 100, 100), gateway(40, 99, 99), gateway(30, 60, 60)}, Window{at(40), at(99)},
		},
	} {
		if got := clock.Window(c.reading, c.gateways, at(100)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestOnlyTimeSpentListeningCounts(t *testing.T) {
	listeningSince := func(since int64) Window { return Window{Since: at(since), Through: at(1000)} }
	online := func(since, lastHeard int64) Backend {
		return Backend{Online: true, OnlineSince: at(since), LastHeardAt: at(lastHeard)}
	}
	// The node was removed, or became unready, at 500. It is dead after 300 seconds.
	for name, c := range map[string]struct {
		backend   Backend
		window    Window
		online    bool
		absentFor int
		dead      bool
	}{
		"all is well":                 {online(0, 1000), listeningSince(0), true, 500, true},
		"Muster is down":              {online(0, 0), Window{}, true, 0, false},
		"Muster was down":             {online(0, 1000), listeningSince(701), true, 299, false},
		"Muster was down long ago":    {online(0, 1000), listeningSince(700), true, 300, true},
		"silent since Muster is back": {online(0, 0), listeningSince(880), true, 120, false},
		"silent for too long":         {online(0, 799), listeningSince(0), false, 0, false},
		"dead before the silence":     {online(0, 800), listeningSince(0), false, 0, true},
		"the backend was offline":     {online(900, 1000), listeningSince(0), true, 100, false},
		"the backend is back":         {Backend{LastHeardAt: at(881)}, listeningSince(0), true, 0, false},
		"the backend stays offline":   {Backend{LastHeardAt: at(880)}, listeningSince(0), false, 0, false},
		"the backend is retired":      {Backend{LastHeardAt: at(1000), Retired: true}, listeningSince(0), false, 0, false},
	} {
		if got := clock.IsOnline(c.backend, c.window, at(1000)); got != c.online {
			t.Errorf("%s: online is %v", name, got)
		}
		if got := clock.AbsentFor(at(500), c.backend, c.window); got != time.Duration(c.absentFor)*time.Second {
			t.Errorf("%s: absent for %v", name, got)
		}
		health := BackendHealth{Backend: c.backend, ExistingNodes: 2, UnreadyNodes: 1, Candidates: []UnreadyNode{{"n", at(500)}}}
		if dead, _ := clock.DeadNodes(health, c.window, 300*time.Second); (len(dead) > 0) != c.dead {
			t.Errorf("%s: the dead nodes are %v", name, dead)
		}
	}
}

func TestNoNodeIsDeadWhileMostAreUnready(t *testing.T) {
	for name, c := range map[string]struct {
		unready       int
		massUnreadyAt time.Time
		dead          int
		massUnready   bool
	}{
		"55 percent":              {55, time.Time{}, 1, false},
		"56 percent":              {56, time.Time{}, 0, true},
		"most were, lately":       {1, at(701), 0, false},
		"most were, a period ago": {1, at(700), 1, false},
	} {
		health := BackendHealth{
			Backend:       Backend{Online: true, LastHeardAt: at(1000), MassUnreadyAt: c.massUnreadyAt},
			ExistingNodes: 100,
			UnreadyNodes:  c.unready,
			Candidates:    []UnreadyNode{{"n", at(0)}},
		}
		dead, massUnready := clock.DeadNodes(health, Window{Since: at(0), Through: at(1000)}, 300*time.Second)
		if len(dead) != c.dead || massUnready != c.massUnready {
			t.Errorf("%s: the dead nodes are %v, and mass unready is %v", name, dead, massUnready)
		}
	}
}
