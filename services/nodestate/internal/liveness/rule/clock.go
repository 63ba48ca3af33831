// Package rule times how long backends have been silent, and nodes absent or unready. It knows nothing
// of Kafka or SQL.
//
// Muster's own trouble must never look like a cluster's. So time counts only while Muster is
// listening, which is while a gateway is accepting reports and node-state is reading them, and every
// timer starts afresh after a break.
package rule

import (
	"time"

	"example.com/muster/services/internal/base/times"
)

// MissedHeartbeats is how many of a gateway's heartbeats may be missing before it counts as down.
const MissedHeartbeats = 3

// A Clock holds the timers' settings.
type Clock struct {
	// OutageAfter is how long node-state may fall behind its topics before that is a break.
	OutageAfter time.Duration
	// OfflineAfter is how long a backend may be silent before it is offline.
	OfflineAfter time.Duration
	// MassPercent is the share of a backend's nodes above which unready ones do not count as dead.
	MassPercent int
}

// Reading says that node-state has kept up with its topics from Since until CheckedAt.
type Reading struct{ Since, CheckedAt time.Time }

// CaughtUp returns the reading once node-state has caught up with its topics at now.
func (c Clock) CaughtUp(r Reading, now time.Time) Reading {
	if !c.keepsUp(r, now) {
		r.Since = now
	}
	r.CheckedAt = times.Latest(r.CheckedAt, now)
	return r
}

func (c Clock) keepsUp(r Reading, now time.Time) bool { return now.Sub(r.CheckedAt) < c.OutageAfter }

// A Gateway is one run of a gateway, as its heartbeats show it.
type Gateway struct {
	// FirstSeenAt and LastSeenAt are when node-state read the first and the last of an unbroken series of heartbeats.
	FirstSeenAt, LastSeenAt time.Time
	// BeatAt is when the gateway sent the last one.
	BeatAt       time.Time
	BeatInterval time.Duration
}

func (g Gateway) isUp(now time.Time) bool {
	return now.Sub(g.LastSeenAt) < MissedHeartbeats*g.BeatInterval
}

// A Window is the unbroken time for which Muster has been listening. It ends at the last heartbeat
// rather than now, since the gateways may have gone since then. It is zero during a break.
type Window struct{ Since, Through time.Time }

// IsZero says that Muster is not listening, so that no time counts.
func (w Window) IsZero() bool { return w.Through.IsZero() }

// Window returns the present window, going by the gateway that has been up longest.
func (c Clock) Window(r Reading, gateways []Gateway, now time.Time) Window {
	var longest *Gateway
	for _, g := range gateways {
		if g.isUp(now) && (longest == nil || g.FirstSeenAt.Before(longest.FirstSeenAt)) {
			longest = &g
		}
	}
	if longest == nil || !c.keepsUp(r, now) {
		return Window{}
	}
	w := Window{Since: times.Latest(r.Since, longest.FirstSeenAt), Through: longest.LastSeenAt}
	if longest.BeatAt.Before(w.Through) {
		w.Through = longest.BeatAt
	}
	return w
}
