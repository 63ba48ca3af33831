package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/client/callmeta"
	"example.com/muster/services/internal/model/fielderr"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/leader"
	"example.com/muster/services/scheduler/internal/store"
)

const maxPriorities = 1000

// reportedStates are the states of a lease that an executor may report.
var reportedStates = []string{jobs.Accepted, jobs.Computed, jobs.Released, jobs.Returned}

// Execute serves one session, which a gateway has admitted for the backend in its metadata.
func (s *Server) Execute(stream musterv1.ExecutorService_ExecuteServer) error {
	term, err := s.leader.Term()
	if err != nil {
		return err
	}
	l := newLink()
	defer l.Close(io.EOF)
	go func() { l.Close(s.listen(stream, term, l)) }()
	keepAlive := time.NewTicker(s.keepAlive())
	defer keepAlive.Stop()
	for err == nil {
		select {
		case <-l.waiting:
			for _, m := range l.take() {
				err = cmp.Or(err, stream.Send(m))
			}
		case <-keepAlive.C:
			if l.silence() > max(3*s.keepAlive(), 10*time.Second) {
				return status.Error(codes.Unavailable, "the executor has sent nothing, not even a keep-alive")
			}
			l.Send(&musterv1.ExecuteResponse{Message: &musterv1.ExecuteResponse_KeepAlive{KeepAlive: &musterv1.KeepAlive{}}})
		case <-l.Done():
			err = context.Cause(l)
		case <-term.Done():
			err = leader.ErrNotLeading
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// listen passes an executor's messages to the engine, and returns why the session has ended.
func (s *Server) listen(stream musterv1.ExecutorService_ExecuteServer, term *leader.Term, l *link) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	session, err := s.register(stream.Context(), term, l, first.GetRegistration())
	if err != nil {
		return err
	}
	defer term.Post(func(e *engine.Engine) { e.Leave(session) })
	for {
		m, err := stream.Recv()
		if err != nil {
			return err
		}
		l.markSeen()
		switch update := m.GetLeaseUpdate(); {
		case m.GetRegistration() != nil:
			return status.Error(codes.FailedPrecondition, "to register again, open another stream")
		case m.GetLogChunk() != nil:
			l.deliverLog(m.GetLogChunk())
		case update != nil && !slices.Contains(reportedStates, update.GetState()):
			return status.Errorf(codes.InvalidArgument,
				"a lease's state is accepted, computed, released or returned, not %.64q", update.GetState())
		default:
			if update != nil {
				update.Reason = safetext.Clean(update.GetReason())
			}
			term.Post(func(e *engine.Engine) { e.Receive(session, m) })
		}
	}
}

func checkRegistration(backend string, r *musterv1.Registration) error {
	switch {
	case r.GetRuns() != jobs.Process && r.GetRuns() != jobs.Pod:
		return fielderr.New("runs", "must be %s or %s", jobs.Process, jobs.Pod)
	case r.GetMaxTasks() < 0 || len(r.GetPriorities()) > maxPriorities:
		return fielderr.New("max_tasks", "cannot be negative, and at most %d priorities can be listed", maxPriorities)
	case slices.ContainsFunc(r.GetHeld(), func(u *musterv1.LeaseUpdate) bool {
		return u.GetState() != jobs.Accepted && u.GetState() != jobs.Computed
	}):
		return fielderr.New("held", "each must be accepted or computed")
	}
	return cmp.Or(
		report.CheckName("the backend's name", backend),
		report.CheckName("the executor's name", r.GetName()),
		jobs.Optional(r.GetHostname(), report.CheckName("hostname", r.GetHostname())),
		jobs.CheckQuantities("smallest", r.GetSmallest()),
		jobs.CheckText("version", r.GetVersion()))
}

func (s *Server) register(ctx context.Context, term *leader.Term, l *link, r *musterv1.Registration) (*engine.Session, error) {
	if r == nil {
		return nil, status.Error(codes.FailedPrecondition, "an executor must register before anything else")
	}
	backend := callmeta.Backend(ctx)
	if err := checkRegistration(backend, r); err != nil {
		return nil, service.Invalid(err)
	}
	ids := make([]string, len(r.GetHeld()))
	for i, lease := range r.GetHeld() {
		ids[i], _, _ = jobs.OfTask(lease.GetAttempt().GetTaskUuid())
	}
	known, err := store.Known(ctx, s.Outbox.DB, ids)
	if err != nil {
		return nil, service.Unavailable(err)
	}
	registered := &musterv1.ExecuteResponse_Registered{Registered: &musterv1.Registered{KeepAlive: durationpb.New(s.keepAlive())}}
	var session *engine.Session
	term.Refresh(ctx)
	err = term.Do(ctx, func(e *engine.Engine) (err error) {
		session, err = e.Register(backend, r, l, known)
		if err == nil {
			e.After(func() { l.Send(&musterv1.ExecuteResponse{Message: registered}) })
		}
		return err
	})
	return session, err
}

// ListExecutors returns the executors of one backend, or of all. api cuts them into pages.
func (s *Server) ListExecutors(ctx context.Context, req *musterv1.ListExecutorsRequest) (*musterv1.ListExecutorsResponse, error) {
	resp := &musterv1.ListExecutorsResponse{}
	return resp, s.leader.Do(ctx, func(e *engine.Engine) error {
		resp.Executors = slices.DeleteFunc(e.Executors(), func(x *musterv1.Executor) bool {
			return req.GetBackend() != "" && x.GetBackend() != req.GetBackend()
		})
		return nil
	})
}

// DrainExecutor starts or ends a drain.
func (s *Server) DrainExecutor(ctx context.Context, req *musterv1.DrainExecutorRequest) (*musterv1.DrainExecutorResponse, error) {
	var resp *musterv1.DrainExecutorResponse
	err := s.leader.Do(ctx, func(e *engine.Engine) (err error) {
		resp, err = e.Drain(req.GetBackend(), req.GetName(), !req.GetUndo())
		return err
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// DisconnectExecutor tells an executor to leave.
func (s *Server) DisconnectExecutor(ctx context.Context, req *musterv1.DisconnectExecutorRequest) (*musterv1.DisconnectExecutorResponse, error) {
	return &musterv1.DisconnectExecutorResponse{}, s.leader.Do(ctx, func(e *engine.Engine) error {
		return e.Disconnect(req.GetBackend(), req.GetName(), "its executor was disconnected by "+auth.CallerOf(ctx).Name)
	})
}
