package sockets

import (
	"sync"
	"time"
)

const (
	// listenerWindow is how many messages the listener leaves unacknowledged by default.
	listenerWindow = 100
	// burstGap is the longest pause within the frames that it sends together.
	burstGap = 200 * time.Millisecond
	// answerWithin is how long it may take to use a place in its window that an ack has freed.
	answerWithin = time.Second
)

// A pacer holds acks back where they would make the listener send its messages out of order.
//
// The listener starts a task to send on each connection, and the tasks of earlier ones live on. While its window is
// full, each task waits with one message in hand. If acks then free several places at once, the first task fills them
// all with newer messages, and the second sends its older one last. With only one place free, they take turns.
//
// Frames that come together may be the start of a full window, so the pacer holds their acks until the burst ends. If the
// window is full, it keeps it so, until an ack brings no frame or shows that there is one task. It is safe for concurrent use.
type pacer struct {
	mu sync.Mutex
	// unacked mirrors the listener's own list, in which a message that is sent twice has one place.
	unacked map[string]bool
	// due has the uuids whose messages Kafka has.
	due     []string
	holding bool
	// probed says that an ack has gone since the window filled, and answers counts the frames since the last one.
	probed  bool
	answers int
	// loneAnswers counts the acks in a row that have each brought one frame.
	loneAnswers int
}

func newPacer() *pacer { return &pacer{unacked: map[string]bool{}} }

// hasOneSenderLocked takes two acks to show, as a second task may have had nothing to send at the first. A connection never gains one.
func (p *pacer) hasOneSenderLocked() bool { return p.loneAnswers >= 2 }

func (p *pacer) received(uuid string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unacked[uuid] = true
	p.answers++
	p.holding = p.holding || (len(p.unacked) > 1 && !p.hasOneSenderLocked())
}

// written returns the acks that may go now.
func (p *pacer) written(uuid string) (acks []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.due = append(p.due, uuid)
	// The last condition bounds what a client that repeats one uuid can have held.
	for len(p.due) > 0 && (!p.holding || len(p.unacked) > listenerWindow || len(p.due) > 10*listenerWindow) {
		acks = append(acks, p.releaseLocked())
	}
	return acks
}

// silence fires once the listener has sent nothing for long enough to call afterSilence. It is nil if no ack is held.
func (p *pacer) silence() <-chan time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.due) == 0:
		return nil
	case p.probed:
		return time.After(answerWithin)
	}
	return time.After(burstGap)
}

// afterSilence returns one ack if tasks may be waiting for it, and otherwise all.
func (p *pacer) afterSilence() (acks []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.probed && p.answers == 1 {
		p.loneAnswers++
	} else {
		p.loneAnswers = 0
	}
	if p.answers > 0 && len(p.unacked) >= listenerWindow && !p.hasOneSenderLocked() {
		return []string{p.releaseLocked()}
	}
	p.holding, p.probed = false, false
	for len(p.due) > 0 {
		acks = append(acks, p.releaseLocked())
	}
	return acks
}

func (p *pacer) releaseLocked() string {
	uuid := p.due[0]
	p.due = p.due[1:]
	delete(p.unacked, uuid)
	p.probed, p.answers = p.holding, 0
	return uuid
}
