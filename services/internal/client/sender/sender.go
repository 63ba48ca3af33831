// Package sender reports to a gateway: it streams one backend's messages, in order and at least
// once, across broken connections.
package sender

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/model/report"
)

const defaultWindow = 100

var (
	// ErrTooLarge refuses one message. The Sender goes on working.
	ErrTooLarge = errors.New("the message is over the limit of 4 MiB")
	// ErrClosed is what Send and Flush return after Close.
	ErrClosed = errors.New("the sender is closed")

	errAckOutOfOrder = errors.New("the gateway acked a message out of order")
)

// Options adjust a Sender. The zero value is ready to use.
type Options struct {
	// Window is the most messages that may be unacked at once; 100 by default.
	Window int
	// AckTimeout is how long to wait for an ack before giving up. Zero waits for ever.
	AckTimeout time.Duration
	// OnAck is called once per message, in order and from one goroutine at a time. The rejection
	// is empty if the gateway accepted the message. It must not call the Sender.
	OnAck func(msg *operatorpb.ListenerMessage, rejection string)
	// OnBreak is called when a stream that has had acks breaks. The gateway ends streams to ask for
	// the whole state again. It must not call the Sender.
	OnBreak func()
	// RetryRefusals treats every fault as passing, even those that IsPermanent names.
	RetryRefusals bool
	// Log gets a warning for each retry. Nil discards them.
	Log *slog.Logger
}

func (o Options) withDefaults() Options {
	if o.Window <= 0 {
		o.Window = defaultWindow
	}
	if o.OnAck == nil {
		o.OnAck = func(*operatorpb.ListenerMessage, string) {}
	}
	if o.OnBreak == nil {
		o.OnBreak = func() {}
	}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return o
}

// A Sender is a client of ListenerStream. Its methods are safe for concurrent use.
type Sender struct {
	client  operatorpb.ListenerServiceClient
	opts    Options
	window  *semaphore.Weighted // one unit per unacked message
	queued  loop.Signal         // raised when unacked has grown
	stop    context.CancelCauseFunc
	stopped chan struct{}

	mu       sync.Mutex
	unacked  []entry
	written  int         // how many of unacked the current stream has carried
	watchdog *time.Timer // runs while an ack is awaited
	lastErr  error       // why a stream last broke, if nothing has been acked since
	err      error       // why the Sender stopped
}

type entry struct {
	msg     *operatorpb.ListenerMessage
	encoded []byte
}

// New starts a Sender, which connects at the first Send and runs until ctx ends, it is closed or
// it gives up.
func New(ctx context.Context, conn grpc.ClientConnInterface, backend string, opts Options) (*Sender, error) {
	ctx, err := WithBackend(ctx, backend)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	opts = opts.withDefaults()
	opts.Log = opts.Log.With("backend", backend)
	s := &Sender{
		client:  operatorpb.NewListenerServiceClient(conn),
		opts:    opts,
		window:  semaphore.NewWeighted(int64(opts.Window)),
		queued:  loop.NewSignal(),
		stop:    stop,
		stopped: make(chan struct{}),
	}
	go func() { s.finish(s.run(ctx)) }()
	return s, nil
}

// Send queues msg, and blocks while the window is full. The caller must not change msg until it
// is acked.
func (s *Sender) Send(ctx context.Context, msg *operatorpb.ListenerMessage) error {
	// On the stream, a message that can't be encoded would pass for a broken connection and be
	// resent for ever.
	encoded, err := proto.Marshal(msg)
	if err != nil {
		return fmt.Errorf("encode the message: %w", err)
	}
	if len(encoded) > report.MaxMessageBytes {
		return fmt.Errorf("%w: it has %d bytes", ErrTooLarge, len(encoded))
	}
	if err := s.window.Acquire(ctx, 1); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		s.window.Release(1)
		return s.err
	}
	s.unacked = append(s.unacked, entry{msg, encoded})
	if len(s.unacked) == 1 {
		s.resetWatchdogLocked()
	}
	s.queued.Raise()
	return nil
}

// Flush waits until every message sent so far is acked and OnAck has returned for it.
func (s *Sender) Flush(ctx context.Context) error {
	if err := s.window.Acquire(ctx, int64(s.opts.Window)); err != nil {
		return err
	}
	s.window.Release(int64(s.opts.Window))
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close stops the Sender and abandons unacked messages; call Flush first to keep them.
func (s *Sender) Close() {
	s.stop(ErrClosed)
	<-s.stopped
}

// run keeps a stream open while there is something to send, and returns why it stopped.
func (s *Sender) run(ctx context.Context) error {
	delays := retry.NewDelays()
	for {
		first, ok := s.next(ctx)
		if !ok {
			return context.Cause(ctx)
		}
		acks, err := s.stream(ctx, first)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if IsPermanent(err) && !s.opts.RetryRefusals {
			return fmt.Errorf("report to the gateway: %w", err)
		}
		s.mu.Lock()
		s.written = 0
		s.lastErr = err
		s.mu.Unlock()
		if acks > 0 {
			delays.Reset()
			s.opts.OnBreak()
		}
		s.opts.Log.Warn("the stream to the gateway broke; reconnecting", "error", err)
		if retry.Sleep(ctx, delays.NextBackOff()) != nil {
			return context.Cause(ctx)
		}
	}
}

// stream serves one stream until it breaks.
func (s *Sender) stream(ctx context.Context, first entry) (acks int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()

	stream, err := s.client.ListenerStream(ctx)
	if err != nil {
		return 0, err
	}
	writer.Go(func() {
		for e, ok := first, true; ok; e, ok = s.next(ctx) {
			// Unknown fields are written as they are, which spares a second encoding.
			var raw emptypb.Empty
			raw.ProtoReflect().SetUnknown(e.encoded)
			if stream.SendMsg(&raw) != nil {
				return // Recv reports the cause
			}
		}
	})
	for ; ; acks++ {
		ack, err := stream.Recv()
		if err != nil {
			return acks, err
		}
		msg, err := s.popAcked(ack)
		if err != nil {
			return acks, err
		}
		s.opts.OnAck(msg, ack.GetRejection())
		s.window.Release(1)
	}
}

// next waits for a message that the current stream has not carried. It fails once ctx ends.
func (s *Sender) next(ctx context.Context) (entry, bool) {
	for {
		s.mu.Lock()
		if s.written < len(s.unacked) {
			e := s.unacked[s.written]
			s.written++
			s.mu.Unlock()
			return e, true
		}
		s.mu.Unlock()
		select {
		case <-ctx.Done():
			return entry{}, false
		case <-s.queued:
		}
	}
}

// popAcked removes the oldest unacked message, which must be the one that ack names.
func (s *Sender) popAcked(ack *operatorpb.AckMessage) (*operatorpb.ListenerMessage, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == 0 || s.unacked[0].msg.GetUuid() != ack.GetAckUuid() {
		return nil, fmt.Errorf("%w: %q", errAckOutOfOrder, ack.GetAckUuid())
	}
	msg := s.unacked[0].msg
	s.unacked[0] = entry{}
	s.unacked = s.unacked[1:]
	s.written--
	s.lastErr = nil
	s.resetWatchdogLocked()
	return msg, nil
}

func (s *Sender) resetWatchdogLocked() {
	switch {
	case s.opts.AckTimeout <= 0:
	case s.watchdog == nil:
		s.watchdog = time.AfterFunc(s.opts.AckTimeout, s.giveUp)
	case len(s.unacked) > 0:
		s.watchdog.Reset(s.opts.AckTimeout)
	default:
		s.watchdog.Stop()
	}
}

func (s *Sender) giveUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop(noProgress(s.opts.AckTimeout, s.lastErr))
}

// finish records why the Sender stopped, and wakes whoever waits on the window.
func (s *Sender) finish(err error) {
	s.stop(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	s.window.Release(int64(len(s.unacked)))
	s.unacked = nil
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
	close(s.stopped)
}
