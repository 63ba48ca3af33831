package leader

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/store"
)

const (
	requestsPerTurn = 16_384
	// pollEvery is how soon the leader sees what another replica has put in the inbox.
	pollEvery   = 50 * time.Millisecond
	stepTimeout = 20 * time.Second
	loadTimeout = 4 * time.Minute
	// rowsPerSecond is the slowest that a large write is expected to go.
	rowsPerSecond = 5000
)

var errEnded = status.Error(codes.Unavailable, "the scheduler stopped leading, and may or may not have done this; it is safe to try again")

// A Term is a time of leading. Its context ends with it.
type Term struct {
	context.Context
	leader *Leader
	fence  *store.Fence
	engine *engine.Engine
	work   chan request

	readAt, savedAt, tickedAt time.Time
}

// Work is done on the term's goroutine. If it fails, it must have changed nothing.
type Work func(*engine.Engine) error

type request struct {
	work Work
	done chan error
}

// Do returns once the work has been done, and its changes stored.
func (t *Term) Do(ctx context.Context, work Work) error {
	r := request{work, make(chan error, 1)}
	select {
	case t.work <- r:
	case <-t.Done():
		return errEnded
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	// The work may use the caller's variables, so there is no leaving before it is done.
	select {
	case err := <-r.done:
		return err
	case <-t.Done():
		return errEnded
	}
}

// Post is Do without waiting. Work is done in the order of its posting.
func (t *Term) Post(work func(*engine.Engine)) {
	select {
	case t.work <- request{work: func(e *engine.Engine) error { work(e); return nil }}:
	case <-t.Done():
	}
}

func (t *Term) run() error {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for more := true; ; {
		var requests []request
		woken := false
		if !more {
			select {
			case r := <-t.work:
				requests = append(requests, r)
			case <-t.leader.Inbox:
				woken = true
			case <-poll.C:
				woken = true
			case <-t.Done():
			}
		}
		for range len(t.work) {
			requests = append(requests, <-t.work)
		}
		if t.Err() != nil {
			return nil // The service is stopping.
		}
		t.leader.Turned()
		var err error
		if more, err = t.turn(requests, woken); err != nil {
			return err
		}
	}
}

func (t *Term) turn(requests []request, woken bool) (more bool, err error) {
	e, now := t.engine, time.Now()
	e.Now = now
	var news store.News
	if woken || now.Sub(t.readAt) >= pollEvery {
		if news, err = t.applyInbox(); err != nil {
			return false, err
		}
		if more = len(news.IDs) == store.InboxRowsPerRead; !more {
			t.readAt = now
		}
	}
	for _, r := range requests {
		if err := r.work(e); r.done != nil {
			e.After(func() { r.done <- err })
		}
	}
	if now.Sub(t.tickedAt) >= time.Second/2 {
		t.tickedAt = now
		e.Tick()
	}
	more = e.Schedule() || more
	changes := e.TakeChanges()
	if !changes.Empty() || len(news.IDs) > 0 || time.Since(t.savedAt) >= t.leader.TakeOverAfter/5 {
		// A write that has begun is finished even while the service stops.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t), stepTimeout+time.Duration(len(changes.Jobs)/rowsPerSecond)*time.Second)
		defer cancel()
		t.savedAt = time.Now()
		if err := t.fence.Save(ctx, t.leader.Outbox, changes, news.IDs); err != nil {
			return false, err
		}
	}
	for _, effect := range changes.Effects {
		effect()
	}
	t.leader.Stored(changes)
	return more, nil
}

func (t *Term) applyInbox() (store.News, error) {
	ctx, cancel := context.WithTimeout(t, stepTimeout)
	defer cancel()
	e, db := t.engine, t.leader.Outbox.DB
	news, err := store.ReadInbox(ctx, db)
	if err != nil {
		return news, err
	}
	var finished []string
	for _, task := range news.Tasks {
		id, _, _ := jobs.OfTask(task.GetTaskUuid())
		if _, held := e.Spec(id); !held && task.GetStatus() == report.Completed {
			finished = append(finished, id)
		}
	}
	recalled, err := store.Jobs(ctx, db, finished)
	if err != nil {
		return news, err
	}
	for _, row := range recalled {
		if row.Status.GetState() == jobs.Failed {
			if err := e.LoadJob(row); err != nil {
				return news, err
			}
		}
	}
	for _, change := range news.NodeChanges {
		e.SeeNode(change)
	}
	for _, r := range news.Usage {
		e.SeeUsage(r.Backend, r.Stamp, r.Message.GetUpdateNodeUsage())
	}
	for _, task := range news.Tasks {
		e.SeeTask(task)
	}
	return news, nil
}
