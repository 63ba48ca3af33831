package timeline

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

const (
	// pluginGrace is how long all of a node's GPUs may be missing while its device plugin restarts.
	pluginGrace = time.Minute
	// driverGrace is the same after planned work, when the driver may have to be installed first.
	driverGrace = 15 * time.Minute
	// recountLag is how far apart a node's model and its number of GPUs may change when they are shared or sliced anew.
	recountLag = 5 * time.Minute
	// noticeLag is how long after a spot node goes quiet its cloud may say that it has taken it.
	noticeLag = 5 * time.Minute
	// limpFor is how long a node must have served without some GPUs for its next outage to be a new one.
	limpFor = 10 * time.Minute
	// mostUnrecovered bounds a standing. Earlier faults than these are never known to be recovered from.
	mostUnrecovered = 16
)

// A Checkpoint is what a node's past amounts to at some moment: all that its later episodes depend
// on. Keeping it spares reading that past again. The JSON names are a stored format.
type Checkpoint struct {
	// Last is the newest report, with the model and boot id of earlier ones if it has none.
	Last Facts `json:"last,omitzero"`
	// Cordoned is Muster's cordon.
	Cordoned bool `json:"cordoned,omitempty"`
	// Joined says that the node has been ready since it was last removed.
	Joined bool `json:"joined,omitempty"`
	// Offered is the most GPUs that it has had allocatable since, and Short says that it now has fewer.
	Offered resources.MilliGPUs `json:"offered,omitempty"`
	Short   bool                `json:"short,omitempty"`
	// Working is the last number of them that was not zero.
	Working     resources.MilliGPUs `json:"working,omitempty"`
	RecountedAt time.Time           `json:"recounted_at,omitzero"`
	// Ailing says that a condition has made it unavailable. A cordon after that is no plan.
	Ailing bool `json:"ailing,omitempty"`

	LastBeganAt time.Time `json:"last_began_at,omitzero"`
	// The episodes that have not ended.
	Departure Episode   `json:"departure,omitzero"`
	Pressures []Episode `json:"pressures,omitempty"`
	// Unrecovered are the faults that a later one has taken over from.
	Unrecovered []Episode `json:"unrecovered,omitempty"`
}

// InService is for a node that has become ready, has all its GPUs, and is not on its way out.
func (s Checkpoint) InService() bool {
	return s.Joined && !s.Last.Unready && !s.Last.ScalingDown && !s.Short && s.Departure.Kind == ""
}

// Follow lives through the past that comes after the standing. It returns the episodes that last
// into it or begin in it, and the standing after each phase.
func (s Checkpoint) Follow(past Past) ([]Episode, []Checkpoint) {
	f := follower{Checkpoint: s}
	standings, cordons := make([]Checkpoint, len(past.Phases)), past.Cordons
	for i, phase := range past.Phases {
		for ; len(cordons) > 0 && !cordons[0].At.After(phase.At); cordons = cordons[1:] {
			f.cordon(cordons[0])
		}
		f.see(phase.At.UTC(), phase.Facts, f.Cordoned)
		standings[i] = f.Checkpoint
	}
	for _, c := range cordons {
		f.cordon(c)
	}
	if f.episodes = append(f.episodes, f.Unrecovered...); f.Departure.Kind != "" {
		f.episodes = append(f.episodes, f.Departure)
	}
	return append(f.episodes, f.Pressures...), standings
}

type follower struct {
	Checkpoint
	episodes []Episode
}

// begin opens a departure. Its start names it, so no two may share one.
func (f *follower) begin(at time.Time, kind, event string) {
	f.LastBeganAt = times.Latest(at, f.LastBeganAt.Add(time.Microsecond))
	f.Departure = Episode{Kind: kind, Event: event, BeganAt: f.LastBeganAt}
}

func (f *follower) cordon(c Cordon) {
	if f.Joined {
		f.see(c.At.UTC(), f.Last, c.On)
	}
	f.Cordoned = c.On
}

func (f *follower) setAside() bool {
	return f.Cordoned || f.Last.Cordoned || f.Last.Closed || f.Last.ScalingDown
}

func (f *follower) see(at time.Time, now Facts, cordoned bool) {
	d := &f.Departure
	if !at.Before(d.BeganAt.Add(d.Grace)) {
		d.Grace = 0
	}
	f.seePressures(at, now)
	if now.Removal != "" {
		f.remove(at, now.Removal)
		return
	}
	before, wasSetAside := f.Last, f.setAside()
	working := f.Working
	f.seeReport(at, now, cordoned)
	planned := !f.Ailing && (wasSetAside || f.setAside())
	afterPlan := wasSetAside || d.Kind == Planned || d.Kind == Spot

	rebooted := before.BootID != "" && f.Last.BootID != before.BootID
	switch {
	case now.Unready && f.Joined:
		f.goDown(at, NodeNotReady, planned)
	case rebooted && f.Joined:
		f.goDown(at, NodeRebooted, planned)
	}
	f.Joined = f.Joined || !now.Unready
	f.seeNotice(at)
	if !now.Unready {
		if f.Working < working && f.hasLongLimped(at) {
			f.supersede(at)
		}
		f.beReady(at, afterPlan)
	}
}

func (f *follower) seeReport(at time.Time, now Facts, cordoned bool) {
	if now.recounts(f.Last.Model) {
		f.RecountedAt = at
		if d := &f.Departure; d.Event == NodeLostGPUs && d.DownAt.IsZero() && at.Sub(d.BeganAt) < recountLag {
			*d = Episode{}
		}
	}
	if at.Sub(f.RecountedAt) < recountLag {
		f.Offered = 0
	}
	now.Model, now.BootID = cmp.Or(now.Model, f.Last.Model), cmp.Or(now.BootID, f.Last.BootID)
	f.Last, f.Cordoned, f.Offered, f.Working = now, cordoned, max(f.Offered, now.Allocatable), cmp.Or(now.Allocatable, f.Working)
	if !now.Unreadable {
		f.Short = now.Allocatable < f.Offered
	}
	if now.Available {
		f.Ailing = false
	} else if !now.Unready && !f.setAside() {
		f.Ailing = true
	}
}

// hasLongLimped is for a node that has been left in service without some of its GPUs.
func (f *follower) hasLongLimped(at time.Time) bool {
	d := f.Departure
	isUp := d.DownAt.IsZero() || !d.ReadyAt.IsZero()
	return d.Kind == Fault && d.Grace == 0 && isUp && !f.setAside() && at.Sub(times.Latest(d.BeganAt, d.ReadyAt)) >= limpFor
}

// supersede ends a fault that another is about to take over from.
func (f *follower) supersede(at time.Time) {
	f.Departure.EndedAt = at
	f.Unrecovered, f.Departure = append(slices.Clip(f.Unrecovered), f.Departure), Episode{}
	if len(f.Unrecovered) > mostUnrecovered {
		f.episodes, f.Unrecovered = append(f.episodes, f.Unrecovered[0]), f.Unrecovered[1:]
	}
}

func (f *follower) goDown(at time.Time, event string, planned bool) {
	d := &f.Departure
	switch {
	case d.Grace == pluginGrace && planned:
		// Its GPUs went first, so it was set aside for that.
		d.Grace = 0
	case d.Grace > 0:
		*d = Episode{}
	case f.hasLongLimped(at):
		f.supersede(at)
	}
	if d.Kind == "" {
		if f.begin(at, Fault, event); planned {
			d.Kind = Planned
		}
	}
	d.DownAt, d.ReadyAt = times.Earliest(d.DownAt, at), time.Time{}
}

// seeNotice takes a shutdown for the cloud's doing only if nobody had planned one.
func (f *follower) seeNotice(at time.Time) {
	switch d := &f.Departure; {
	case !f.Last.Reclaimed && (!f.Last.ShuttingDown || d.Kind == Planned):
	case d.Kind == "" && f.Joined:
		f.begin(at, Spot, NodeReclaimed)
	case d.Kind != "" && at.Sub(d.BeganAt) <= noticeLag:
		d.Kind, d.Event, d.Grace = Spot, NodeReclaimed, 0
	}
}

func (f *follower) beReady(at time.Time, afterPlan bool) {
	d := &f.Departure
	if !d.DownAt.IsZero() && d.ReadyAt.IsZero() {
		d.ReadyAt = at
	}
	switch {
	case d.Kind == Spot && (f.Last.Reclaimed || f.Last.ShuttingDown):
		return
	case d.Kind == Fault && f.Short && (d.Grace != driverGrace || !f.setAside()):
		if f.Last.Allocatable > 0 {
			d.Grace = 0
		}
		return
	}
	// After supersede there is nothing to end, and the node has not recovered.
	if d.Kind != "" || !f.Short {
		f.end(at, at)
	}
	if !f.Short || (f.setAside() && !f.Ailing) {
		return
	}
	// A device plugin that is not running hides all of the GPUs, never just some.
	switch f.begin(at, Fault, NodeLostGPUs); {
	case f.Last.Allocatable > 0:
	case afterPlan:
		d.Grace = driverGrace
	default:
		d.Grace = pluginGrace
	}
}

func (f *follower) remove(at time.Time, reason string) {
	d := &f.Departure
	if reason == fleet.RemovedByRetiring {
		f.end(at, time.Time{})
	} else if f.Joined {
		f.goDown(at, NodeRemoved, f.setAside() && !f.Ailing)
	}
	if d.Kind != "" && d.Removal == "" {
		d.RemovedAt, d.Removal = at, reason
	}
	f.Checkpoint = Checkpoint{Cordoned: f.Cordoned, LastBeganAt: f.LastBeganAt, Departure: *d, Unrecovered: f.Unrecovered}
}

// end closes the departure, if there is one. One that ends within its grace never was.
func (f *follower) end(at, recoveredAt time.Time) {
	if d := f.Departure; d.Kind != "" && d.Grace == 0 {
		d.EndedAt = at
		f.Unrecovered = append(slices.Clip(f.Unrecovered), d)
	}
	for _, e := range f.Unrecovered {
		e.RecoveredAt = recoveredAt
		f.episodes = append(f.episodes, e)
	}
	f.Departure, f.Unrecovered = Episode{}, nil
}

func (f *follower) seePressures(at time.Time, now Facts) {
	var lasting []Episode
	for _, condition := range Pressures {
		i := slices.IndexFunc(f.Pressures, func(e Episode) bool { return e.Condition == condition })
		switch holds := strings.Contains(now.Pressures, condition); {
		case holds && i < 0:
			lasting = append(lasting, Episode{Kind: Pressure, Event: NodePressure, Condition: condition, BeganAt: at})
		case holds:
			lasting = append(lasting, f.Pressures[i])
		case i >= 0:
			over := f.Pressures[i]
			if over.EndedAt = at; now.Removal == "" {
				over.RecoveredAt = at
			}
			f.episodes = append(f.episodes, over)
		}
	}
	f.Pressures = lasting
}
