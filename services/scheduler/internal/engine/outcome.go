package engine

import (
	"cmp"
	"fmt"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
)

// SeeTask applies what task-failure says of a task. Repeats and stale changes make no difference.
func (e *Engine) SeeTask(news *musterv1.Task) {
	id, replica, _ := jobs.OfTask(news.GetTaskUuid())
	j := e.jobs[id]
	if j == nil {
		return
	}
	i := slices.IndexFunc(j.status.GetAttempts(), func(a *musterv1.JobAttempt) bool { return a.GetNumber() == news.GetRetryId() })
	if i < 0 || replica >= len(j.status.GetAttempts()[i].GetTasks()) {
		return
	}
	attempt := j.status.GetAttempts()[i]
	known, completed := attempt.GetTasks()[replica], news.GetStatus() == report.Completed
	switch {
	case known.GetBackend() != news.GetBackend() || known.GetTaskUuid() != news.GetTaskUuid(), known.GetStatus() == report.Completed:
		return
	case !completed && report.Rank(news.GetStatus()) <= report.Rank(known.GetStatus()):
		return
	case known.GetExpired() && (!completed || news.GetFinishedAt().AsTime().After(known.GetLeaseEndedAt().AsTime())):
		return
	}
	var t *task
	if e.active[j] && attempt == j.attempt() {
		t = j.tasks[replica]
	}
	if t != nil && j.shape.service && t.executor.Hostname != "" && t.live() && news.GetCause() != "reported" {
		// Its worker was only silent, as far as anyone knows. It will say so if the process has gone.
		t.presumedLost = true
		return
	}
	e.mark(j)
	switch known.Status = news.GetStatus(); {
	case completed:
		e.complete(j, attempt, t)
	case t == nil:
	case report.IsFinished(news.GetStatus()):
		message := cmp.Or(news.GetMessage(), news.GetStatus())
		if j.shape.replicas > 1 {
			message = fmt.Sprintf("replica %d: %s", replica, message)
		}
		if news.GetCause() != "reported" {
			e.revoke(t, message)
		}
		e.fail(j, cmp.Or(news.GetFailureClass(), failure.Task), message, news.ExitCode)
	default:
		e.settle(j)
	}
}

// complete follows a task's success. t is nil if its attempt has already ended.
func (e *Engine) complete(j *job, attempt *musterv1.JobAttempt, t *task) {
	if t != nil && t.holds() {
		e.setLease(t, jobs.Computed)
	}
	whole := !slices.ContainsFunc(attempt.GetTasks(), func(t *musterv1.JobTask) bool { return t.GetStatus() != report.Completed })
	switch s := j.status; {
	case j.shape.service && t != nil:
		e.fail(j, failure.Task, "it exited with code 0", new(int32(0)))
		return
	case !whole || j.shape.service || s.GetEnding() != "" || s.GetState() == jobs.Cancelled || s.GetState() == jobs.Succeeded:
	case t != nil:
		s.Ending, s.Reason, attempt.Cause, attempt.Message = jobs.Succeeded, "", "", ""
	default:
		attempt.Cause, attempt.Message, attempt.ExitCode = "", "", nil
		e.end(j, jobs.Succeeded, fmt.Sprintf("attempt %d turned out to have succeeded", attempt.GetNumber()))
	}
	e.settle(j)
}
