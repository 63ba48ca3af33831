package leader

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/store"
)

const (
	requestsPerTurn = 16_384
	// pollEvery is how soon the leader sees what another replica has put in the inbox. An idle leader
	// learns of that when it renews the lead.
	pollEvery   = 50 * time.Millisecond
	stepTimeout = 20 * time.Second
	loadTimeout = 4 * time.Minute
	// rowsPerSecond is the slowest that a large write is expected to go.
	rowsPerSecond = 5000
)

var errEnded = status.Error(codes.Unavailable,
	"the scheduler stopped leading, and may or may not have done this; it is safe to try again")

// A Term is one unbroken time of leading. Its context ends with it.
type Term struct {
	context.Context
	leader *Leader
	fence  *store.Fence
	engine *engine.Engine
	work   chan request

	readAt, savedAt, tickedAt time.Time
	// inboxWaiting says that the last turn left rows in the inbox.
	inboxWaiting bool
	idle         atomic.Bool

	mu        sync.Mutex
	followers []*follower
}

// Work is done on the term's goroutine. If it fails, it must have changed nothing.
type Work func(*engine.Engine) error

type request struct {
	work Work
	done chan error
}

// Do returns once the work has been done, and its changes stored.
func (t *Term) Do(ctx context.Context, work Work) error {
	r := request{work: work, done: make(chan error, 1)}
	select {
	case t.work <- r:
	case <-t.Done():
		return errEnded
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	// The work may use the caller's variables, so Do waits for it even if ctx ends.
	select {
	case err := <-r.done:
		return err
	case <-t.Done():
		return errEnded
	}
}

// Post is Do without waiting. Work is done in the order of its posting.
func (t *Term) Post(work func(*engine.Engine)) {
	infallible := func(e *engine.Engine) error {
		work(e)
		return nil
	}
	select {
	case t.work <- request{work: infallible}:
	case <-t.Done():
	}
}

// run takes turns until one fails or the service stops.
func (t *Term) run() error {
	more := true
	for {
		var requests []request
		readInbox := false
		if !more {
			select {
			case r := <-t.work:
				requests = append(requests, r)
			case <-t.leader.Inbox:
				readInbox = true
			case <-time.After(t.untilNextTurn()):
			case <-t.Done():
			}
		}
		for range len(t.work) {
			requests = append(requests, <-t.work)
		}
		select {
		case <-t.Done():
			return nil // The service is stopping.
		default:
		}
		t.leader.Heartbeat()
		var err error
		more, err = t.turn(requests, readInbox)
		if err != nil {
			return err
		}
	}
}

func (t *Term) renewEvery() time.Duration { return min(t.leader.TakeOverAfter/5, time.Second) }

func (t *Term) untilNextTurn() time.Duration {
	if t.Idle() {
		return t.renewEvery() - time.Since(t.savedAt)
	}
	return pollEvery - time.Since(t.readAt)
}

// turn says whether another turn is due at once.
func (t *Term) turn(requests []request, readInbox bool) (more bool, err error) {
	now := time.Now()
	e := t.engine
	e.Now = now
	var applied []int64
	pollDue := now.Sub(t.readAt) >= pollEvery && (len(requests) > 0 || !t.Idle())
	if readInbox || t.inboxWaiting || pollDue {
		applied, err = t.applyInbox()
		if err != nil {
			return false, err
		}
		t.inboxWaiting = len(applied) == store.InboxRowsPerRead
		t.readAt = now
	}
	for _, r := range requests {
		err := r.work(e)
		if r.done != nil {
			e.After(func() { r.done <- err })
		}
	}
	if now.Sub(t.tickedAt) >= time.Second/2 {
		t.tickedAt = now
		e.Tick()
	}
	more = e.Schedule()
	t.setIdle(e.Idle())
	changes := e.TakeChanges()
	if err := t.save(changes, applied); err != nil {
		return false, err
	}
	for _, effect := range changes.Effects {
		effect()
	}
	t.leader.OnStored(changes)
	return more || t.inboxWaiting, nil
}

// save commits a turn. If there is nothing to store, it still writes now and then to renew the lead.
func (t *Term) save(changes engine.Changes, inbox []int64) (err error) {
	empty := changes.Empty() && len(inbox) == 0
	if empty && time.Since(t.savedAt) < t.renewEvery() {
		return nil
	}
	timeout := stepTimeout + time.Duration(len(changes.Jobs)/rowsPerSecond)*time.Second
	// A write that has begun is finished even while the service stops.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t), timeout)
	defer cancel()
	t.savedAt = time.Now()
	if empty {
		t.inboxWaiting, err = t.fence.SaveNothing(ctx, t.leader.Outbox.DB)
		return err
	}
	return t.fence.Save(ctx, t.leader.Outbox, changes, inbox)
}

// applyInbox gives the engine the oldest rows of the inbox, and returns their ids.
func (t *Term) applyInbox() ([]int64, error) {
	ctx, cancel := context.WithTimeout(t, stepTimeout)
	defer cancel()
	updates, err := store.ReadInbox(ctx, t.leader.Outbox.DB)
	if err != nil {
		return nil, err
	}
	if err := t.reloadFailedJobs(ctx, updates.Tasks); err != nil {
		return nil, err
	}
	for _, change := range updates.NodeChanges {
		t.engine.UpdateNode(change)
	}
	for _, r := range updates.Usage {
		t.engine.UpdateUsage(r.Backend, r.Stamp, r.Message.GetUpdateNodeUsage())
	}
	for _, change := range updates.DeviceChanges {
		t.engine.UpdateFaults(change)
	}
	for _, task := range updates.Tasks {
		t.engine.UpdateTask(task)
	}
	return updates.IDs, nil
}

// reloadFailedJobs loads the failed jobs that have a task which may turn out to have completed, or to have had
// another cause. The engine drops a job when it finishes, and needs it back to correct it.
func (t *Term) reloadFailedJobs(ctx context.Context, tasks []*musterv1.Task) error {
	var ids []string
	for _, task := range tasks {
		id, _, _ := jobs.OfTask(task.GetTaskUuid())
		class := task.GetFailureClass()
		mayCorrect := report.IsFinished(task.GetStatus()) && class != failure.Task && class != failure.Stopped
		if _, held := t.engine.Submitted(id); !held && mayCorrect {
			ids = append(ids, id)
		}
	}
	rows, err := store.Jobs(ctx, t.leader.Outbox.DB, ids)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if row.Status.GetState() != jobs.Failed {
			continue
		}
		if err := t.engine.LoadJob(row); err != nil {
			return err
		}
	}
	return nil
}
