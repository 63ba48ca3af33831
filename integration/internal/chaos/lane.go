package chaos

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"example.com/muster/integration/internal/stack"
	operatorpb "example.com/muster/proto/operator"
)

// window is OSMO's limit on a stream's unacked messages.
const window = 100

// A lane is one of an agent's connections. Like OSMO's, it may reconnect to any gateway, and then
// resends what was not acked in random order.
type lane struct {
	backend  string
	method   stack.Method
	gateways []*grpc.ClientConn
	rand     *rand.Rand
	queue    chan *stack.Message
	resyncs  *atomic.Int64

	mu sync.Mutex
	// waiting is what must be sent before anything more is taken from the queue.
	waiting []*stack.Message
	unacked map[string]*stack.Message
	acked   map[string]*stack.Message
	// owed counts the messages that have been put in the lane and not yet acked.
	owed int
}

func (l *lane) put(ctx context.Context, m *stack.Message) {
	l.owe(1)
	select {
	case l.queue <- m:
	case <-ctx.Done():
		l.owe(-1)
	}
}

func (l *lane) owe(n int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owed += n
	return l.owed
}

func (l *lane) run(ctx context.Context) {
	ctx = metadata.AppendToOutgoingContext(ctx, "backend-name", l.backend)
	for ctx.Err() == nil {
		client := operatorpb.NewListenerServiceClient(l.gateways[l.rand.IntN(len(l.gateways))])
		send := l.stream
		if l.method == stack.Unary {
			send = l.call
		}
		err := send(ctx, client)

		l.mu.Lock()
		l.waiting = slices.AppendSeq(l.waiting, maps.Values(l.unacked))
		clear(l.unacked)
		// An agent would send its present state. The model needs the whole history.
		if strings.Contains(status.Convert(err).Message(), "send your whole state again") {
			l.resyncs.Add(1)
			l.waiting, l.owed = slices.AppendSeq(l.waiting, maps.Values(l.acked)), l.owed+len(l.acked)
		}
		l.rand.Shuffle(len(l.waiting), func(i, j int) { l.waiting[i], l.waiting[j] = l.waiting[j], l.waiting[i] })
		l.mu.Unlock()
		time.Sleep(100 * time.Millisecond)
	}
}

// next returns the message to send, which is unacked from then on, or nil if ctx has ended.
func (l *lane) next(ctx context.Context) *stack.Message {
	for {
		var m *stack.Message
		l.mu.Lock()
		if len(l.waiting) > 0 {
			m, l.waiting = l.waiting[0], l.waiting[1:]
		}
		l.mu.Unlock()
		if m == nil {
			select {
			case m = <-l.queue:
			case <-ctx.Done():
				return nil
			}
		}
		l.mu.Lock()
		_, inFlight := l.unacked[m.GetUuid()]
		l.unacked[m.GetUuid()] = m
		if inFlight {
			l.owed--
		}
		l.mu.Unlock()
		if !inFlight {
			return m
		}
	}
}

func (l *lane) ack(uuid string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m, ok := l.unacked[uuid]; ok {
		delete(l.unacked, uuid)
		l.acked[uuid] = m
		l.owed--
	}
}

func (l *lane) call(ctx context.Context, client operatorpb.ListenerServiceClient) error {
	for m := l.next(ctx); m != nil; m = l.next(ctx) {
		ack, err := client.SendListenerMessage(ctx, m, grpc.WaitForReady(false))
		if err != nil {
			return err
		}
		l.ack(ack.GetAckUuid())
	}
	return nil
}

func (l *lane) stream(ctx context.Context, client operatorpb.ListenerServiceClient) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.ListenerStream(ctx, grpc.WaitForReady(false))
	if err != nil {
		return err
	}
	slots := make(chan struct{}, window)
	sending.Go(func() {
		for m := l.next(ctx); m != nil; m = l.next(ctx) {
			select {
			case slots <- struct{}{}:
			case <-ctx.Done():
				return
			}
			if stream.Send(m) != nil {
				return // Recv has the reason.
			}
		}
	})
	for {
		ack, err := stream.Recv()
		if err != nil {
			return err
		}
		<-slots
		l.ack(ack.GetAckUuid())
	}
}
