// Package directives tells agents what node-state wants of them: which condition rules to apply, which
// nodes to cordon, and when to resync (send their whole state again).
//
// Every gateway polls node-state and keeps a copy. So a change reaches every stream, and the copy
// serves while node-state is away.
package directives

import (
	"context"
	"math"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/model/conditions"
)

const pollTimeout = 5 * time.Second

// A Cache is safe for concurrent use.
type Cache struct {
	// OnClockOffsets is given the backends' offsets after each poll. Set it before the loop runs.
	OnClockOffsets func(map[string]*musterv1.ClockOffset)

	nodeState musterv1.NodeStateServiceClient

	mu      sync.Mutex
	current *musterv1.GetDirectivesResponse
	changed chan struct{}
	// resyncAt is by this gateway's clock, and never ahead of it.
	resyncAt time.Time
}

// NewCache returns a cache that is empty until its loop has had an answer.
func NewCache(nodeState musterv1.NodeStateServiceClient) *Cache {
	return &Cache{OnClockOffsets: func(map[string]*musterv1.ClockOffset) {}, nodeState: nodeState, changed: make(chan struct{})}
}

// Loop keeps the cache current.
func (c *Cache) Loop() loop.Loop {
	return loop.Loop{Action: "fetch directives from node-state", Interval: time.Second, Pass: c.poll}
}

func (c *Cache) poll(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	latest, err := c.nodeState.GetDirectives(ctx, &musterv1.GetDirectivesRequest{},
		grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return false, err
	}
	c.OnClockOffsets(latest.GetClockOffsets())
	c.mu.Lock()
	defer c.mu.Unlock()
	if at := latest.GetResyncAt(); at != nil && !proto.Equal(at, c.current.GetResyncAt()) {
		// A request that was made while this gateway was watching covers every connection it has.
		// One that its first poll finds covers only the connections that are older than the request.
		c.resyncAt = time.Now()
		if c.current == nil && at.AsTime().Before(c.resyncAt) {
			c.resyncAt = at.AsTime()
		}
	}
	if c.current == nil || !proto.Equal(c.current, latest) {
		close(c.changed)
		c.current = latest
		c.changed = make(chan struct{})
	}
	return false, nil
}

// ConditionRules returns a backend's rules, or nil while they are unknown: guessing the default
// could make broken nodes available. The channel is closed when they may have changed.
func (c *Cache) ConditionRules(backend string) (map[string]string, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		return nil, c.changed
	}
	if rules := c.current.GetConditionRules()[backend].GetRules(); len(rules) > 0 {
		return rules, c.changed
	}
	return conditions.Default().Patterns(), c.changed
}

// cordons returns those that a backend's agent is to carry out. It is nil, not empty, while they are
// unknown: the agent would undo the ones that it has made.
func (c *Cache) cordons(backend string) *operatorpb.CordonsMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current.GetCordons()[backend]
}

// ResyncAt is the time before which whatever agents sent may have been lost; zero if nothing was.
// The channel is closed when it may have changed.
func (c *Cache) ResyncAt() (time.Time, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.resyncAt, c.changed
}
