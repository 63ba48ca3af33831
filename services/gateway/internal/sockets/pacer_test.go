package sockets

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// A listener sends a backlog as OSMO's does, with a task for each connection that it has had.
type listener struct {
	queue   []string
	unacked map[string]bool
	// waiting has the message in each task's hand, in the order in which they will wake.
	waiting []string
	sent    []string
}

func newListener(senders int, backlog []string) *listener {
	l := &listener{unacked: map[string]bool{}, queue: backlog}
	for range senders {
		l.fill()
	}
	return l
}

func (l *listener) send(uuid string) {
	l.unacked[uuid] = true
	l.sent = append(l.sent, uuid)
}

// fill is one task's turn, which lasts until the window is full.
func (l *listener) fill() {
	for len(l.queue) > 0 {
		next := l.queue[0]
		l.queue = l.queue[1:]
		if len(l.unacked) >= listenerWindow {
			l.waiting = append(l.waiting, next)
			return
		}
		l.send(next)
	}
}

// take reads acks that arrive together, and then wakes every task.
func (l *listener) take(acks []string) {
	for _, uuid := range acks {
		delete(l.unacked, uuid)
	}
	woken := l.waiting
	l.waiting = nil
	for _, held := range woken {
		l.send(held)
		l.fill()
	}
}

// converse runs until every frame has its ack. Acks arrive in bunches of any size.
func converse(t *testing.T, l *listener, random *rand.Rand) (silences int) {
	t.Helper()
	p := newPacer()
	var acked []string
	for read := 0; read < len(l.sent) || len(acked) < read; {
		// Kafka may have the first frames of a burst before the rest have been read.
		fresh := l.sent[read:min(len(l.sent), read+2+random.IntN(listenerWindow))]
		read += len(fresh)
		var acks []string
		for _, uuid := range fresh {
			p.received(uuid)
		}
		for _, uuid := range fresh {
			acks = append(acks, p.written(uuid)...)
		}
		if len(fresh) == 0 {
			silences++
			acks = p.afterSilence()
		}
		acked = append(acked, acks...)
		for bunch := range slices.Chunk(acks, 1+random.IntN(2*listenerWindow)) {
			l.take(bunch)
		}
	}
	if !slices.Equal(acked, l.sent) {
		t.Errorf("the acks are %v, but the frames were %v", acked, l.sent)
	}
	return silences
}

func backlogOf(n int) (uuids []string) {
	for i := range n {
		uuids = append(uuids, fmt.Sprint(i))
	}
	return uuids
}

func TestAcksThatComeTogetherReorderABacklog(t *testing.T) {
	l := newListener(2, backlogOf(104))
	l.take(l.sent)
	if got, want := l.sent[listenerWindow:], []string{"100", "102", "103", "101"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPacedAcksKeepABacklogInOrder(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		senders, backlog := 1+random.IntN(5), backlogOf(1+random.IntN(600))
		// Each connection that failed has put its last resend back in the queue.
		for range senders - 1 {
			if len(backlog) > listenerWindow+senders {
				backlog = slices.Insert(backlog, listenerWindow+senders+random.IntN(len(backlog)-listenerWindow-senders), "99")
			}
		}
		l := newListener(senders, backlog)
		converse(t, l, random)
		if !slices.Equal(l.sent, backlog) {
			t.Fatalf("seed %d, with %d senders: sent %v", seed, senders, l.sent)
		}
	}
}

func TestPacingCostsFewSilences(t *testing.T) {
	for _, c := range []struct{ senders, backlog, want int }{{1, 5, 1}, {1, 10_000, 3}, {2, 10_000, 2}} {
		if got := converse(t, newListener(c.senders, backlogOf(c.backlog)), rand.New(rand.NewPCG(1, 0))); got != c.want {
			t.Errorf("%+v took %d", c, got)
		}
	}
}

func TestALoneFrameIsAckedAtOnce(t *testing.T) {
	p := newPacer()
	for _, uuid := range backlogOf(3) {
		p.received(uuid)
		if acks := p.written(uuid); len(acks) != 1 || p.silence() != nil {
			t.Errorf("the ack of %s was held: %v", uuid, acks)
		}
	}
}

func TestOneFrameAfterAnAckDoesNotShowOneSender(t *testing.T) {
	p := newPacer()
	for _, uuid := range backlogOf(listenerWindow) {
		p.received(uuid)
	}
	for _, uuid := range backlogOf(listenerWindow) {
		p.written(uuid)
	}
	p.afterSilence()
	p.received("alone")
	p.written("alone")
	if acks := p.afterSilence(); len(acks) != 1 {
		t.Errorf("%d acks went together", len(acks))
	}
}
