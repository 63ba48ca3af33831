// Package clocks turns each backend's timestamps into the gateway's time.
//
// An agent's clock may be off, and may be set at any moment. The gateway sees only each message's
// lead, which is its timestamp minus its receipt. A message that was sent at once has a lead equal
// to the clock's offset, and is called live. One that waited, as a resend does, has a smaller lead.
//
// So a lead above the offset proves that the clock is further ahead. A lead below it proves
// nothing, and it takes more to conclude that the clock has been set back.
package clocks

import (
	"time"

	"example.com/muster/services/internal/model/report"
)

const (
	// A message is live if its lead is at most maxEarly above the offset, and maxDelay below it.
	maxEarly = 500 * time.Millisecond
	maxDelay = 2 * time.Second
	// burstGap is the longest pause within the messages that an agent resends after it reconnects.
	burstGap = time.Second
	// A clock has been set if its new lead is steady for shortProof. Where a backlog could look the same,
	// it takes longProof, in which a backlog grows or shrinks.
	shortProof = 3 * time.Second
	longProof  = time.Minute
	// maxOffset keeps sums of offsets within a time.Duration.
	maxOffset = 100 * 365 * 24 * time.Hour
)

// A Message is what a clock is told of one.
type Message struct {
	UUID string
	// Timestamp is zero if the message has none that can be read.
	Timestamp, Received time.Time
	// Recorded says that the message is replayed from the past, and so shows nothing of any clock.
	Recorded bool
	// Wire is copied if it has to be kept.
	Wire []byte
}

func (m Message) lead() time.Duration { return m.Timestamp.Sub(m.Received) }

// A Dating is when a message was made, by the gateway's clock.
type Dating struct {
	Time time.Time
	// Restamped says that the timestamp was of no use, so Time is the receipt.
	Restamped bool
	// Doubted says that the clock may have just been set back, so the message may be as new as its receipt.
	Doubted bool
	// Skew is how far the clock seems to be ahead, even if that is not yet corrected for.
	Skew time.Duration
	// Offset is the correction in force.
	Offset Offset
	// Misdated holds the earlier messages that this one has shown to be wrongly dated.
	Misdated []Misdated
}

// A Misdated is a message that came before its clock was known to have been set, with its true time.
type Misdated struct {
	Message
	Time time.Time
}

// An Offset is how far a backend's timestamps lead the gateway's clock.
type Offset struct {
	Lead time.Duration
	// FoundAt is zero if the backend's timestamps have never needed correcting.
	FoundAt time.Time
}

// A clock follows one backend's timestamps.
type clock struct {
	maxAhead time.Duration
	foundAt  time.Time
	// current dates messages. previous did so until the clock was last set back.
	current, previous scale
	// liveAt is the time of the last live message, and lateAt the receipt of the last one that was not.
	liveAt, lateAt time.Time
	// seen tells a resend from a live message with the same lead. It is kept only while there is an offset.
	seen   recentSet
	trend  trend
	holdUp holdUp
}

func isLive(lead, offset time.Duration) bool {
	return lead <= offset+maxEarly && lead >= offset-maxDelay
}

func (c *clock) date(m Message) Dating {
	if m.Recorded && report.IsPossible(m.Timestamp, m.Received, maxEarly) {
		return c.dating(m.Timestamp)
	}
	if m.Recorded || m.Timestamp.IsZero() || m.lead().Abs() > maxOffset {
		return c.restamp(m, c.current.offset)
	}
	defer c.remember(m)
	isAhead := m.lead() > c.current.offset+maxEarly
	switch {
	case isLive(m.lead(), c.current.offset):
	case isAhead && c.isFromBeforeStep(m):
		return c.dating(c.previous.date(m.Timestamp))
	case isAhead && report.IsPossible(m.Timestamp, m.Received, c.maxAhead):
		c.setTo(m.lead(), m.Received)
	case c.showsPutRight(m):
		return c.stepTo(0, m)
	default:
		return c.dateStray(m)
	}
	return c.dateLive(m)
}

// isFromBeforeStep says whether a message was made just before the clock was set back, and has been
// overtaken by one from after that.
func (c *clock) isFromBeforeStep(m Message) bool {
	before := c.foundAt.Sub(c.previous.date(m.Timestamp))
	return c.previous.offset > c.current.offset && !isLive(m.lead(), 0) && before >= -maxEarly && before <= c.maxAhead
}

// showsPutRight says whether a message is on time by a right clock, and is not likely to be a late one.
// A clock that is set is most often put right, so one such message is enough.
func (c *clock) showsPutRight(m Message) bool {
	mayBeBacklog := c.liveAt.Before(c.holdUp.until) && c.holdUp.explains(c.current.date(m.Timestamp))
	return isLive(m.lead(), 0) && !c.seen.has(m) && m.Received.Sub(c.lateAt) > burstGap && !mayBeBacklog
}

// provesStep adds a stray message to the trend, and says whether the clock has now been shown to be set.
// at is the message's time if it has not.
func (c *clock) provesStep(m Message, at time.Time) bool {
	jumped := at.Before(c.liveAt.Add(-maxDelay)) || !report.IsPossible(at, m.Received, c.maxAhead)
	// An agent that has never been live may be replaying the past, which keeps its own times.
	if !jumped && !c.trend.began() && c.current.offset == 0 {
		return false
	}
	steadyFor := c.trend.add(m, jumped)
	if c.trend.jumped && !c.holdUp.explains(at) {
		return steadyFor >= shortProof
	}
	return steadyFor >= longProof
}

func (c *clock) remember(m Message) {
	if c.current.offset != 0 {
		c.seen.add(m)
	}
}

// stepTo dates the message that has shown the clock to be set.
func (c *clock) stepTo(lead time.Duration, m Message) Dating {
	c.setTo(lead, m.Received)
	var misdated []Misdated
	for _, held := range c.trend.held {
		if isLive(held.lead(), c.current.offset) {
			misdated = append(misdated, Misdated{held, c.current.place(held.Timestamp)})
		}
	}
	d := c.dateLive(m)
	d.Misdated = misdated
	return d
}

func (c *clock) dateLive(m Message) Dating {
	c.trend.reset()
	c.liveAt = c.current.place(m.Timestamp)
	return c.dating(c.liveAt)
}

// dateStray dates a message that does not fit the offset. Either it is late, or the clock has been set.
func (c *clock) dateStray(m Message) Dating {
	c.lateAt = m.Received
	at := c.current.date(m.Timestamp)
	if c.provesStep(m, at) {
		return c.stepTo(c.trend.lead, m)
	}
	if !report.IsPossible(at, m.Received, c.maxAhead) {
		return c.restamp(m, m.lead())
	}
	c.trend.hold(m)
	d := c.dating(c.current.place(m.Timestamp))
	if at.Before(c.liveAt.Add(-c.maxAhead)) {
		d.Doubted = true
		d.Skew = m.lead()
	}
	// A fast clock may have been put right among resends, which hide the step for a while.
	if c.current.offset > 0 && m.lead() <= maxEarly && !c.seen.has(m) {
		d.Doubted = true
	}
	return d
}

func (c *clock) dating(at time.Time) Dating {
	return Dating{Time: at, Skew: c.current.offset, Offset: Offset{c.current.offset, c.foundAt}}
}

func (c *clock) restamp(m Message, skew time.Duration) Dating {
	d := c.dating(m.Received)
	d.Restamped = true
	d.Skew = skew
	return d
}

// setTo takes a new lead as the offset. A clock that is close enough to the gateway's is left alone.
func (c *clock) setTo(lead time.Duration, now time.Time) {
	if isLive(lead, 0) {
		lead = 0
	}
	c.adopt(Offset{lead, now})
}

func (c *clock) adopt(o Offset) {
	c.foundAt = o.FoundAt
	switch {
	case o.Lead > c.current.offset:
		c.current.raise(o.Lead)
	case o.Lead < c.current.offset:
		c.previous = c.current
		c.current = scale{offset: o.Lead}
	}
}
