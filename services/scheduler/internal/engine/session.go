package engine

import (
	"cmp"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
)

// A Peer is the way to an executor. Its methods must not block.
type Peer interface {
	Send(*musterv1.ExecuteResponse)
	Close(error)
}

// A Session is one connection of an executor.
type Session struct {
	*musterv1.Registration
	peer     Peer
	executor *executor
	smallest resources.Amounts
	// These are nil unless there is one in force.
	paused  *musterv1.Pause
	request *musterv1.LeaseRequest
}

// A ref names a lease.
type ref struct {
	taskUUID string
	attempt  int32
}

func refOf(r *operatorpb.AttemptRef) ref { return ref{r.GetTaskUuid(), r.GetRetryId()} }

func (r ref) proto() *operatorpb.AttemptRef {
	return &operatorpb.AttemptRef{TaskUuid: r.taskUUID, RetryId: r.attempt}
}

func (e *Engine) send(s *Session, m *musterv1.ExecuteResponse) { e.After(func() { s.peer.Send(m) }) }

var errReplaced = status.Error(codes.Aborted, "the executor has registered again, so this session has ended")

// Register starts a session in place of any other, and reconciles what the executor holds with its
// leases. The registration has been checked. stored holds those of its jobs that are in the table.
func (e *Engine) Register(backend string, r *musterv1.Registration, peer Peer, stored map[string]bool) (*Session, error) {
	b := e.backend(backend)
	if rival := b.serving[r.GetHostname()]; rival != nil && rival.Name != r.GetName() && rival.session != nil {
		return nil, status.Errorf(codes.AlreadyExists, "executor %q already serves the same nodes", rival.Name)
	}
	x := e.executor(backend, r.GetName())
	if old := x.session; old != nil {
		e.Leave(old)
		e.After(func() { old.peer.Close(errReplaced) })
	}
	if b.serving[x.Hostname] == x && x.Hostname != r.GetHostname() {
		delete(b.serving, x.Hostname)
		e.reviewNodesOf(x)
	}
	if row := (ExecutorRow{Backend: backend, Name: x.Name, Hostname: r.GetHostname(), Runs: r.GetRuns(), Drained: x.Drained}); row != x.ExecutorRow {
		x.ExecutorRow, e.changedExecutors[x], e.total = row, true, nil
	}
	x.session = &Session{Registration: r, peer: peer, executor: x, smallest: resources.AmountsOf(r.GetSmallest())}
	b.serving[x.Hostname], x.heardAt, x.strays, x.unsent, x.orders = x, e.Now, map[ref]bool{}, nil, nil

	held := map[ref]bool{}
	for _, update := range r.GetHeld() {
		lease := refOf(update.GetAttempt())
		held[lease] = true
		switch id, _, _ := jobs.OfTask(lease.taskUUID); {
		case x.tasks[lease] != nil:
			e.update(x, update)
		case e.jobs[id] != nil || stored[id]:
			e.addStray(x, lease, "its lease has ended")
		default:
			// The database may have been restored from before the job, which is no reason to end it.
			x.strays[lease] = false
		}
	}
	r.Held = nil
	for lease, t := range x.tasks {
		switch {
		case t.order != nil:
			x.orders = append(x.orders, t.order)
		case held[lease]:
		case t.GetLease() == jobs.Offered:
			x.unsent = append(x.unsent, t)
		default:
			// This has the executor report the loss, unless the task has only just been released.
			e.order(t, report.FailedBackendError, fmt.Sprintf("executor %s restarted, and the task did not outlive it", x.Name))
		}
	}
	e.reviewNodesOf(x)
	return x.session, nil
}

// Leave ends a session. The executor's leases stay until it has been silent for too long.
func (e *Engine) Leave(s *Session) {
	if x := s.executor; x.session == s {
		x.session = nil
		e.reviewNodesOf(x)
	}
}

// Hear applies a message, unless its session has ended.
func (e *Engine) Hear(s *Session, m *musterv1.ExecuteRequest) {
	x := s.executor
	if x.session != s {
		return
	}
	x.heardAt = e.Now
	switch m := m.GetMessage().(type) {
	case *musterv1.ExecuteRequest_LeaseRequest:
		s.request, e.owed[x] = m.LeaseRequest, true
	case *musterv1.ExecuteRequest_LeaseUpdate:
		e.update(x, m.LeaseUpdate)
	case *musterv1.ExecuteRequest_Pause:
		e.pause(x, m.Pause)
	case *musterv1.ExecuteRequest_Resume:
		e.pause(x, nil)
	}
}

func (e *Engine) pause(x *executor, p *musterv1.Pause) {
	was := x.busy()
	x.session.paused = p
	e.noteBusy(x, was)
}

func (e *Engine) update(x *executor, u *musterv1.LeaseUpdate) {
	lease, gone := refOf(u.GetAttempt()), u.GetState() == jobs.Released || u.GetState() == jobs.Returned
	if gone && x.session.paused.GetUntilRelease() {
		e.pause(x, nil)
	}
	t := x.tasks[lease]
	switch {
	case t == nil && gone:
		was := x.busy()
		delete(x.strays, lease)
		e.noteBusy(x, was)
	case t == nil:
	case u.GetState() == jobs.Accepted && t.GetLease() == jobs.Offered, u.GetState() == jobs.Computed && t.holds():
		e.setLease(t, u.GetState())
		e.mark(t.job)
	case u.GetState() == jobs.Released:
		e.setLease(t, jobs.Released)
		if t.presumedLost {
			e.fail(t.job, failure.NodeLost, "it ended after its worker had been silent", nil)
		}
		e.settle(t.job)
	case u.GetState() == jobs.Returned:
		e.setLease(t, jobs.Released)
		t.Status = jobs.Returned
		e.fail(t.job, jobs.Returned, fmt.Sprintf("%s could not start it: %s", t.node.NodeKey, u.GetReason()), nil)
	}
}

// order has a live lease's executor told to stop the task.
func (e *Engine) order(t *task, status, reason string) {
	if t.order == nil {
		t.order = &musterv1.Cancellation{Attempt: t.ref().proto(), Status: status, Reason: reason}
		t.executor.orders, e.owed[t.executor] = append(t.executor.orders, t.order), true
	}
}

// addStray does nothing for an executor that is away, since it will list what it holds.
func (e *Engine) addStray(x *executor, lease ref, reason string) {
	if x.session == nil || x.strays[lease] {
		return
	}
	was := x.busy()
	x.strays[lease], e.owed[x] = true, true
	x.orders = append(x.orders, &musterv1.Cancellation{Attempt: lease.proto(), Status: report.FailedBackendError, Reason: cmp.Or(reason, "its lease has ended")})
	e.noteBusy(x, was)
}
