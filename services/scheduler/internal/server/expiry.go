package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/leader"
)

// An uptime is the latest unbroken time in which something has been seen to work.
type uptime struct {
	mu     sync.Mutex
	window engine.Window
}

// extend notes that it worked at a time. A gap of more than longestGap starts a new window.
func (u *uptime) extend(at time.Time, longestGap time.Duration) engine.Window {
	u.mu.Lock()
	defer u.mu.Unlock()
	if at.Sub(u.window.Through) > longestGap {
		u.window.Since = at
	}
	u.window.Through = times.Latest(u.window.Through, at)
	return u.window
}

func (u *uptime) current() engine.Window {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.window
}

// longestGap is the longest outage that does not break a window. After one that short, an executor
// still has time to be seen again before its leases would expire.
func (s *Server) longestGap() time.Duration { return s.settings.Engine.LeasePeriod / 2 }

func (s *Server) keepAlive() time.Duration { return s.settings.Engine.LeasePeriod / 6 }

// Attend notes that a gateway can reach the leader. An idle leader has nothing to time, so it answers
// late, and the gateway calls less often.
func (s *Server) Attend(context.Context, *musterv1.AttendRequest) (*musterv1.AttendResponse, error) {
	term, err := s.leader.Term()
	if err != nil {
		return nil, err
	}
	s.gateways.extend(time.Now(), s.longestGap())
	if term.Idle() {
		// The answer comes before the gateway gives up, and in time to keep the window unbroken.
		_ = retry.Sleep(term, min(3*time.Second, s.longestGap()/10))
	}
	return &musterv1.AttendResponse{}, nil
}

// A leaseTimer expires leases during one term. It counts only the time in which both the gateways
// could reach the leader, and tasks' outcomes could be read. See engine.Window.
type leaseTimer struct {
	*Server
	term     *leader.Term
	outcomes uptime
	// reconciledAt is when the last successful Reconcile began.
	reconciledAt time.Time
}

func (t *leaseTimer) pass(ctx context.Context) (bool, error) {
	asked := time.Now()
	reachable := t.gateways.current()
	ctx, cancel := context.WithTimeout(ctx, max(t.longestGap(), 10*time.Second))
	defer cancel()
	if err := t.awaitOutcomes(ctx); err != nil {
		return false, err
	}
	// Twice a lease period is often enough that no wait runs out on a task whose outcome Kafka has lost.
	if asked.Sub(t.reconciledAt) >= t.settings.Engine.LeasePeriod/2 {
		if err := t.term.Reconcile(ctx, t.taskFailure); err != nil {
			return false, err
		}
		t.reconciledAt = asked
	}
	read := t.outcomes.extend(asked, t.longestGap())
	if reachable.Through.IsZero() || time.Since(asked) > t.longestGap() {
		return false, nil
	}
	window := engine.Window{
		Since:   times.Latest(read.Since, reachable.Since),
		Through: times.Earliest(read.Through, reachable.Through),
	}
	var silent []fleet.NodeKey
	err := t.term.Do(ctx, func(e *engine.Engine) error {
		silent = e.Expire(window)
		return nil
	})
	if err != nil || len(silent) == 0 {
		return false, err
	}
	t.log.Warn("workers are silent, so their nodes are lost", "count", len(silent), "first", silent[0].String())
	req := &musterv1.RemoveSilentNodesRequest{Nodes: xslices.Map(silent, fleet.RefOf), Time: timestamppb.New(window.Through)}
	if _, err := t.nodeState.RemoveSilentNodes(ctx, req); err != nil {
		return false, fmt.Errorf("ask node-state: %w", err)
	}
	t.term.Post(func(e *engine.Engine) { e.MarkLost(silent, window.Through) })
	return false, nil
}

// awaitOutcomes returns once the engine has applied every task's end that a gateway had acked at the call.
func (t *leaseTimer) awaitOutcomes(ctx context.Context) error {
	if _, err := t.taskFailure.AwaitOutcomes(ctx, &musterv1.AwaitOutcomesRequest{}, grpc.WaitForReady(true)); err != nil {
		return fmt.Errorf("ask task-failure: %w", err)
	}
	if err := t.Consumer.CatchUp(ctx, registry.TaskChangesTopic); err != nil {
		return err
	}
	return database.AwaitTaken(ctx, t.Outbox.DB, "inbox")
}
