package localkafka

import (
	"context"
	"fmt"
	"sync/atomic"
)

// A gate holds senders back. Its zero value is open. Any goroutine may wait, but only one may set.
type gate struct{ hold atomic.Pointer[hold] }

type hold struct {
	reason error
	lifted chan struct{}
}

// set shuts the gate for a reason, or opens it if there is none.
func (g *gate) set(reason error) {
	current := g.hold.Load()
	switch {
	case reason != nil && current == nil:
		g.hold.Store(&hold{reason: reason, lifted: make(chan struct{})})
	case reason == nil && current != nil:
		g.hold.Store(nil)
		close(current.lifted)
	}
}

func (g *gate) isOpen() bool { return g.hold.Load() == nil }

func (g *gate) wait(ctx context.Context) error {
	current := g.hold.Load()
	if current == nil {
		return nil
	}
	select {
	case <-current.lifted:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the embedded broker is full, as %w: %w", current.reason, ctx.Err())
	}
}
