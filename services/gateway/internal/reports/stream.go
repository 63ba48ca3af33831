package reports

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/directives"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/intake"
	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/internal/client/callmeta"
)

// A pipeline carries one stream. One goroutine receives messages and starts their writes; the
// handler acks them in the same order. When the window is full nothing is received, and HTTP/2's
// flow control slows the client.
type pipeline struct {
	*Receiver
	stream   operatorpb.ListenerService_ListenerStreamServer
	share    *limits.Share
	inFlight chan *intake.Delivery
	unacked  sync.WaitGroup
	// ended is why receiving stopped. It may be read once inFlight is closed.
	ended error
}

// ServeStream acks each message once Kafka has it.
func (r *Receiver) ServeStream(stream operatorpb.ListenerService_ListenerStreamServer) error {
	share, err := r.Admit(stream.Context())
	if err != nil {
		return err
	}
	defer share.Close()
	ctx, cancel := context.WithCancel(stream.Context())
	p := &pipeline{Receiver: r, stream: stream, share: share, inFlight: make(chan *intake.Delivery, r.Window)}
	go func() {
		defer close(p.inFlight)
		p.ended = p.receive(ctx)
	}()
	defer func() {
		cancel()
		// The receiver may be blocked on the window, or on the stream until this handler returns.
		go func() {
			for range p.inFlight {
				p.unacked.Done()
			}
		}()
	}()
	return p.acknowledge(ctx)
}

func (p *pipeline) receive(ctx context.Context) error {
	recorded := callmeta.Recorded.IsRequested(ctx)
	// Prepare keeps no part of a message, so each is read over the last.
	var raw rawMessage
	for ctx.Err() == nil {
		const maxReusedBytes = 16 << 10
		if cap(raw) > maxReusedBytes {
			raw = nil
		}
		err := p.stream.RecvMsg(&raw)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := p.share.Pace(ctx, len(raw)); err != nil {
			return err
		}
		message := p.Intake.Prepare(p.share.Backend(), raw, recorded)
		if message.MustNotOvertake() {
			p.unacked.Wait()
		}
		p.unacked.Add(1)
		p.inFlight <- p.Intake.Start(ctx, message)
	}
	return gate.ErrDraining
}

func (p *pipeline) acknowledge(ctx context.Context) error {
	opened := time.Now()
	lostAt, changed := p.Directives.ResyncAt()
	for !lostAt.After(opened) {
		select {
		case <-changed:
			lostAt, changed = p.Directives.ResyncAt()
		case delivery, open := <-p.inFlight:
			if !open {
				return p.ended
			}
			if err := p.ack(ctx, delivery); err != nil {
				return err
			}
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-p.Gate.Draining:
			// Acking what is on its way spares the client from sending it again.
			for range len(p.inFlight) {
				if err := p.ack(ctx, <-p.inFlight); err != nil {
					return err
				}
			}
			return gate.ErrDraining
		}
	}
	return directives.ErrResyncStream
}

func (p *pipeline) ack(ctx context.Context, delivery *intake.Delivery) error {
	defer p.unacked.Done()
	ack, err := p.AwaitAck(ctx, p.share.Backend(), delivery)
	if err != nil {
		return err
	}
	return p.stream.Send(ack)
}
