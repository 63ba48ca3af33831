package stack

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
)

// A Session is an executor's, written from the protocol's definition alone. It keeps itself alive.
type Session struct {
	// End drops the session without a word.
	End    context.CancelFunc
	stream musterv1.ExecutorService_ExecuteClient
	mu     sync.Mutex
}

// Register opens a session that lasts until ctx ends.
func (c *Client) Register(ctx context.Context, backend string, r *musterv1.Registration) (*Session, error) {
	ctx, end := context.WithCancel(metadata.AppendToOutgoingContext(ctx, "backend-name", backend))
	stream, err := musterv1.NewExecutorServiceClient(c.Conn).Execute(ctx)
	s := &Session{End: end, stream: stream}
	var first *musterv1.ExecuteResponse
	if err == nil {
		s.send(&musterv1.ExecuteRequest{Message: &musterv1.ExecuteRequest_Registration{Registration: r}})
		first, err = stream.Recv()
	}
	if err != nil {
		end()
		return nil, err
	}
	go func() {
		for ticks := time.Tick(first.GetRegistered().GetKeepAlive().AsDuration()); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				s.send(&musterv1.ExecuteRequest{Message: &musterv1.ExecuteRequest_KeepAlive{KeepAlive: &musterv1.KeepAlive{}}})
			}
		}
	}()
	return s, nil
}

// Session is Register, tried until it works.
func (c *Client) Session(t testing.TB, backend string, r *musterv1.Registration) (s *Session) {
	t.Helper()
	Eventually(t, r.GetName()+" is registered", func() (err error) {
		s, err = c.Register(t.Context(), backend, r)
		return err
	})
	return s
}

func (s *Session) send(m *musterv1.ExecuteRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.stream.Send(m) // Ask has the reason.
}

// Say reports a lease's state.
func (s *Session) Say(attempt *operatorpb.AttemptRef, state string) {
	s.send(&musterv1.ExecuteRequest{Message: &musterv1.ExecuteRequest_LeaseUpdate{LeaseUpdate: &musterv1.LeaseUpdate{Attempt: attempt, State: state}}})
}

// Ask returns one answer to a request for leases.
func (s *Session) Ask(req *musterv1.LeaseRequest) (cancelled []*musterv1.Cancellation, leases []*musterv1.Lease, err error) {
	defer time.AfterFunc(Patience, s.End).Stop()
	s.send(&musterv1.ExecuteRequest{Message: &musterv1.ExecuteRequest_LeaseRequest{LeaseRequest: req}})
	for {
		m, err := s.stream.Recv()
		switch {
		case err != nil || m.GetEnd() != nil:
			return cancelled, leases, err
		case m.GetCancellation() != nil:
			cancelled = append(cancelled, m.GetCancellation())
		case m.GetLease() != nil:
			leases = append(leases, m.GetLease())
		}
	}
}

// Outcome is an executor's report of a lease's task.
func Outcome(lease *musterv1.Lease, status string) *Message {
	m := Pod(0, lease.GetAttempt().GetTaskUuid(), lease.GetHostname(), status, Retry(lease.GetAttempt().GetRetryId()))
	m.Timestamp, m.GetUpdatePod().WorkflowUuid = time.Now().UTC().Format(time.RFC3339Nano), lease.GetJobId()
	return m
}
