package run

import (
	"context"
	"sync"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/sender"
)

// A reporter dates messages by the gateway's clock, so that they compare with a removal for silence.
type reporter struct {
	// lifetime outlasts the signal to stop, so that the last outcomes are still reported.
	lifetime context.Context
	stream   *sender.Sender
	clock    sender.Clock

	mu      sync.Mutex
	stamper sender.Stamper
}

// stamp gives a message its uuid and time, unless it has them.
func (r *reporter) stamp(m *operatorpb.ListenerMessage) *operatorpb.ListenerMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.GetUuid() == "" {
		m.Uuid = sender.NewUUID()
		m.Timestamp = r.stamper.Stamp(r.clock.Now())
	}
	return m
}

// send blocks while too much is unacked.
func (r *reporter) send(ctx context.Context, m *operatorpb.ListenerMessage) error {
	return r.stream.Send(ctx, r.stamp(m))
}

// deliver returns once the gateway has acked the message, or the worker has given up for good.
func (r *reporter) deliver(m *operatorpb.ListenerMessage) {
	if r.send(r.lifetime, m) == nil {
		_ = r.stream.Flush(r.lifetime)
	}
}

func nodeMessage(node *operatorpb.UpdateNodeBody) *operatorpb.ListenerMessage {
	return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: node}}
}
