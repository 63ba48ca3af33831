package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/leader"
)

// attendance is an unbroken time in which something has been so.
type attendance struct {
	mu     sync.Mutex
	window engine.Window
}

// note starts afresh after a gap that is longer than a break may be.
func (a *attendance) note(at time.Time, longestGap time.Duration) engine.Window {
	a.mu.Lock()
	defer a.mu.Unlock()
	if at.Sub(a.window.Through) > longestGap {
		a.window.Since = at
	}
	a.window.Through = times.Latest(a.window.Through, at)
	return a.window
}

// A shorter outage leaves an executor time to be heard again before its leases would run out.
func (s *Server) longestGap() time.Duration { return s.settings.Engine.LeasePeriod / 2 }

func (s *Server) keepAlive() time.Duration { return s.settings.Engine.LeasePeriod / 6 }

// Attend notes that a gateway can reach the leader.
func (s *Server) Attend(context.Context, *musterv1.AttendRequest) (*musterv1.AttendResponse, error) {
	if _, err := s.leader.Term(); err != nil {
		return nil, err
	}
	s.gateways.note(time.Now(), s.longestGap())
	return &musterv1.AttendResponse{}, nil
}

// A clock finds the window in which leases can run out, during one term.
type clock struct {
	*Server
	term    *leader.Term
	reading attendance
}

func (c *clock) pass(ctx context.Context) (bool, error) {
	asked, reachable := time.Now(), c.gateways.note(time.Time{}, c.longestGap())
	ctx, cancel := context.WithTimeout(ctx, max(c.longestGap(), 10*time.Second))
	defer cancel()
	if err := c.awaitOutcomes(ctx); err != nil {
		return false, err
	}
	read := c.reading.note(asked, c.longestGap())
	if reachable.Through.IsZero() || time.Since(asked) > c.longestGap() {
		return false, nil
	}
	window := engine.Window{Since: times.Latest(read.Since, reachable.Since), Through: times.Earliest(read.Through, reachable.Through)}
	var silent []fleet.NodeKey
	if err := c.term.Do(ctx, func(e *engine.Engine) error {
		silent = e.Expire(window)
		return nil
	}); err != nil || len(silent) == 0 {
		return false, err
	}
	c.log.Warn("workers are silent, so their nodes are lost", "count", len(silent), "first", silent[0].String())
	req := &musterv1.RemoveSilentNodesRequest{Nodes: xslices.Map(silent, fleet.RefOf), Time: timestamppb.New(window.Through)}
	if _, err := c.nodeState.RemoveSilentNodes(ctx, req); err != nil {
		return false, fmt.Errorf("ask node-state: %w", err)
	}
	c.term.Post(func(e *engine.Engine) { e.Lose(silent, window.Through) })
	return false, nil
}

// awaitOutcomes returns once the engine has heard of every finish that a gateway had acked.
func (c *clock) awaitOutcomes(ctx context.Context) error {
	if _, err := c.taskFailure.AwaitOutcomes(ctx, &musterv1.AwaitOutcomesRequest{}, grpc.WaitForReady(true)); err != nil {
		return fmt.Errorf("ask task-failure: %w", err)
	}
	if err := c.Consumer.CatchUp(ctx, registry.TaskChangesTopic); err != nil {
		return err
	}
	return database.AwaitTaken(ctx, c.Outbox.DB, "inbox")
}

type poolFollower struct{ last *musterv1.ListPoolsResponse }

func (p *poolFollower) follow(ctx context.Context, fleet musterv1.FleetServiceClient, term *leader.Term) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	latest, err := fleet.ListPools(ctx, &musterv1.ListPoolsRequest{}, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(64<<20))
	if err == nil && (p.last == nil || !proto.Equal(latest, p.last)) {
		p.last = latest
		term.Post(func(e *engine.Engine) { e.SetPools(latest.GetPools()) })
	}
	return err
}
