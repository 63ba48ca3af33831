package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
)

const (
	keptAttempts    = 10
	defaultAttempts = 4
	mostReturns     = 20
	longestBackoff  = 5 * time.Minute
	// steadyAfter is how long a service must have run for its back-off to start again.
	steadyAfter     = 10 * time.Minute
	maxMessageBytes = 1024
)

// A task is one replica's lease.
type task struct {
	*musterv1.JobTask
	job      *job
	replica  int
	node     *node
	executor *executor
	// sent says that an executor may have it.
	sent bool
	// presumedLost is for a service's task that task-failure has ended, so that it will say no more of it.
	presumedLost bool
	// order is the cancellation that its executor is owed, or has been sent.
	order *musterv1.Cancellation
}

func (t *task) ref() ref { return ref{t.GetTaskUuid(), t.job.attempt().GetNumber()} }

func (t *task) holds() bool { return t.GetLease() == jobs.Offered || t.GetLease() == jobs.Accepted }
func (t *task) live() bool  { return t.holds() || t.GetLease() == jobs.Computed }

// setLease is the only way by which resources are taken or freed, so neither can happen twice.
func (e *Engine) setLease(t *task, state string) {
	held, lived, busy := t.holds(), t.live(), t.executor.busy()
	if t.GetLease() == jobs.Offered {
		t.executor.offered--
	}
	if t.Lease = state; state == jobs.Offered {
		t.executor.offered++
	}
	switch {
	case t.holds() && !held:
		t.node.tasks = append(t.node.tasks, t)
		t.job.queue.used.Add(t.job.shape.amounts, 1)
		e.recount(t.node)
	case held && !t.holds():
		t.node.tasks = slices.DeleteFunc(t.node.tasks, func(other *task) bool { return other == t })
		t.job.queue.used.Add(t.job.shape.amounts, -1)
		e.recount(t.node)
		e.gain(t.node)
	}
	if t.live() {
		t.executor.tasks[t.ref()] = t
	} else if lived {
		delete(t.executor.tasks, t.ref())
		t.LeaseEndedAt = timestamppb.New(e.Now)
	}
	e.noteBusy(t.executor, busy)
}

// begin opens an attempt, whose tasks are yet to be leased.
func (e *Engine) begin(j *job) {
	attempt := &musterv1.JobAttempt{LeasedAt: timestamppb.New(e.Now)}
	if last := j.attempt(); last != nil {
		attempt.Number = last.GetNumber() + 1
	}
	s := e.edit(j)
	s.State, s.NotBefore, s.Attempts = jobs.Starting, nil, append(s.Attempts[max(0, len(s.Attempts)+1-keptAttempts):], attempt)
	e.setActive(j)
}

func (e *Engine) setActive(j *job) {
	e.active[j] = true
	j.queue.countActive(j.priority, 1)
}

// lease gives the job's next replica to a node.
func (e *Engine) lease(j *job, n *node, devices []int32) {
	t := &task{job: j, replica: len(j.tasks), node: n, executor: n.executor()}
	t.JobTask = &musterv1.JobTask{
		TaskUuid: jobs.TaskUUID(j.ID, t.replica, j.shape.replicas), Backend: n.Backend, Hostname: n.Hostname, Executor: t.executor.Name, Devices: devices,
	}
	j.tasks, j.attempt().Tasks = append(j.tasks, t), append(j.attempt().Tasks, t.JobTask)
	e.setLease(t, jobs.Offered)
	t.executor.unsent, e.owed[t.executor] = append(t.executor.unsent, t), true
	e.changes.Leases = append(e.changes.Leases, Event{Queue: j.queue.GetName(), Backend: n.Backend, Waited: e.Now.Sub(j.status.GetQueuedAt().AsTime())})
}

// resume restores the attempt that was under way.
func (e *Engine) resume(j *job) {
	e.setActive(j)
	for i, stored := range j.attempt().GetTasks() {
		t := &task{JobTask: stored, job: j, replica: i, sent: true, node: e.node(fleet.NodeKey{Backend: stored.GetBackend(), Hostname: stored.GetHostname()})}
		t.executor, j.tasks = e.executor(stored.GetBackend(), stored.GetExecutor()), append(j.tasks, t)
		state := t.GetLease()
		t.Lease = ""
		e.setLease(t, state)
	}
	if j.attempt().GetCause() != "" {
		e.cancelTasks(j)
	}
}

// revoke ends a lease without a word from its executor, which is told to stop whatever it has of it.
func (e *Engine) revoke(t *task, reason string) {
	if !t.live() {
		return
	}
	e.mark(t.job)
	if e.setLease(t, jobs.Revoked); t.sent {
		e.addStray(t.executor, t.ref(), reason)
	}
}

// fail gives the attempt its cause, unless it has one, and stops the rest of it.
func (e *Engine) fail(j *job, cause, message string, exitCode *int32) {
	if a := j.attempt(); a.GetCause() == "" {
		a.Cause, a.Message, a.ExitCode = cause, safetext.Shorten(message, maxMessageBytes), exitCode
		if e.mark(j); j.status.GetEnding() == "" {
			j.status.Reason = a.GetMessage()
		}
		e.cancelTasks(j)
	}
	e.settle(j)
}

var stopStatuses = map[string]string{failure.Preempted: report.FailedPreempted, jobs.TimeLimit: report.FailedExecTimeout}

func (e *Engine) cancelTasks(j *job) {
	for _, t := range j.tasks {
		if !t.sent {
			e.revoke(t, "")
		} else if t.live() && t.GetStatus() != report.Completed {
			e.order(t, cmp.Or(stopStatuses[j.attempt().GetCause()], report.FailedCanceled), j.attempt().GetMessage())
		}
	}
}

// end has a job finish in the given state, once its tasks have stopped.
func (e *Engine) end(j *job, state, reason string) {
	s := e.edit(j)
	if s.Ending, s.Reason = state, reason; e.active[j] {
		e.fail(j, jobs.Cancelled, reason, nil)
		return
	}
	e.withdraw(j)
	e.finish(j, state)
}

func (e *Engine) finish(j *job, state string) {
	s := e.edit(j)
	s.State, s.Ending, s.NotBefore, s.FinishedAt = state, "", nil, timestamppb.New(e.Now)
	switch state {
	case jobs.Succeeded:
		s.ExitCode = new(int32(0))
	case jobs.Failed:
		s.ExitCode = j.attempt().ExitCode
	}
}

// settle moves a job on after any change to its tasks. The next attempt never begins while a lease
// of the last is live.
func (e *Engine) settle(j *job) {
	s, a := e.edit(j), j.attempt()
	if !e.active[j] {
		return
	}
	decided := a.GetCause() != "" || s.GetEnding() != ""
	switch {
	case decided && !slices.ContainsFunc(j.tasks, (*task).live):
		e.conclude(j)
	case a.GetCause() != "":
		s.State = jobs.Stopping
	case !slices.ContainsFunc(j.tasks, func(t *task) bool { return report.Rank(t.GetStatus()) < report.Rank(report.Running) }):
		s.State = jobs.Running
	}
}

// conclude closes an attempt, and applies the retry policy.
func (e *Engine) conclude(j *job) {
	s, a := j.status, j.attempt()
	a.EndedAt, j.tasks = timestamppb.New(e.Now), nil
	delete(e.active, j)
	j.queue.countActive(j.priority, -1)
	e.changes.Endings = append(e.changes.Endings, Event{Queue: j.queue.GetName(), Cause: cmp.Or(a.GetCause(), jobs.Succeeded)})
	if s.GetEnding() != "" {
		e.finish(j, s.GetEnding())
		return
	}
	wait, refusal := j.retry(e.Now)
	if refusal != "" {
		s.Reason = refusal
		e.finish(j, jobs.Failed)
		return
	}
	if s.State, s.QueuedAt = jobs.Queued, timestamppb.New(e.Now); wait > 0 {
		s.NotBefore = timestamppb.New(e.Now.Add(wait))
	}
	e.enqueue(j)
}

// retry counts the last attempt against the job. It says how long to wait, or why there is no next.
func (j *job) retry(now time.Time) (wait time.Duration, refusal string) {
	s, a, policy := j.status, j.attempt(), j.spec().GetRetry()
	doubled := func(first time.Duration, times int32) time.Duration {
		return min(min(first, longestBackoff)<<min(times-1, 20), max(first, longestBackoff))
	}
	switch {
	case failure.ClassOf(a.GetCause()).Retry == failure.RetriedFree:
		return 0, ""
	case j.shape.service:
		if s.Failures++; now.Sub(a.GetLeasedAt().AsTime()) > steadyAfter {
			s.Failures = 1
		}
		return doubled(cmp.Or(policy.GetBackoff().AsDuration(), time.Second), s.GetFailures()), ""
	case a.GetCause() == jobs.Returned:
		if s.Returns++; s.GetReturns() >= mostReturns {
			return 0, fmt.Sprintf("gave up after %d leases could not be started; the last: %s", mostReturns, a.GetMessage())
		}
		return doubled(time.Second, s.GetReturns()), ""
	}
	s.Failures++
	causes := policy.GetCauses()
	if len(causes) == 0 {
		causes = jobs.DefaultCauses
	}
	if !slices.Contains(causes, a.GetCause()) && (a.ExitCode == nil || !slices.Contains(policy.GetExitCodes(), a.GetExitCode())) {
		return 0, a.GetMessage()
	}
	if s.GetFailures() >= cmp.Or(policy.GetMaxAttempts(), defaultAttempts) {
		return 0, fmt.Sprintf("gave up after %d attempts; the last: %s", s.GetFailures(), a.GetMessage())
	}
	return doubled(policy.GetBackoff().AsDuration(), s.GetFailures()), ""
}
