package engine

import (
	"fmt"
	"slices"
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
)

// A Window is an unbroken time in which executors could reach the scheduler, and by whose end all
// that they had reported has been applied. Leases expire by no other clock, so an outage of Muster's
// own never ends one.
//
// Say a worker was last seen at 10:00, and the gateways were down until 10:05. The window starts at
// 10:05, so with a lease period of one minute the worker's leases expire at 10:06, not at 10:01.
type Window struct{ Since, Through time.Time }

// outlasts says whether the window holds a whole period after from.
func (w Window) outlasts(from time.Time, period time.Duration) bool {
	return w.Through.Sub(times.Latest(from, w.Since)) >= period
}

// Expire ends the leases that have run out within a window. It returns the nodes of silent workers,
// and goes on returning them until MarkLost has been called for them.
func (e *Engine) Expire(w Window) (silent []fleet.NodeKey) {
	for _, b := range e.backends {
		for _, x := range b.executors {
			e.cancelResubmittedOrphans(x)
			period := e.settings.ClusterSilence
			if x.isWorker() {
				period = e.settings.LeasePeriod
			}
			if x.Lost || !w.outlasts(x.lastSeen, period) {
				continue
			}
			for _, t := range x.tasks {
				if !t.job.shape.service {
					e.expire(t, fmt.Sprintf("executor %s/%s was silent for %v", x.Backend, x.Name, period))
				}
			}
			if x.isWorker() && b.serving[x.Hostname] == x {
				silent = append(silent, fleet.NodeKey{Backend: x.Backend, Hostname: x.Hostname})
			} else {
				e.markExecutorLost(x)
			}
		}
	}
	for j := range e.active {
		e.expireWaits(j, w)
		e.expireFaultWait(j, w)
	}
	return silent
}

// MarkLost notes that the silent workers' nodes have been removed, as of a time.
func (e *Engine) MarkLost(nodes []fleet.NodeKey, at time.Time) {
	for _, key := range nodes {
		if x := e.backend(key.Backend).serving[key.Hostname]; x != nil && x.lastSeen.Before(at) {
			e.markExecutorLost(x)
		}
	}
}

func (e *Engine) markExecutorLost(x *executor) {
	x.Lost = true
	e.changedExecutors[x] = true
}

func (e *Engine) expire(t *task, reason string) {
	if !t.live() {
		return
	}
	e.revoke(t, reason)
	t.Expired = true
	if t.GetStatus() == report.Completed {
		e.reconcile(t.job)
	} else {
		e.fail(t.job, jobs.LeaseExpired, reason, nil)
	}
}

// expireWaits ends a job's waits for executors to accept a lease, stop a task or report an outcome.
func (e *Engine) expireWaits(j *job, w Window) {
	period := e.settings.LeasePeriod
	for _, t := range j.tasks {
		switch {
		case !e.active[j]:
		case t.GetLease() == jobs.Offered && w.outlasts(t.offeredAt(), period) && t.GetStatus() == "":
			e.expire(t, fmt.Sprintf("executor %s/%s did not accept the lease within %v", t.GetBackend(), t.GetExecutor(), period))
		case t.executor.Lost && t.cancellation != nil:
			// The task is a cancelled service's. Its worker is told to stop it if it ever returns.
			e.expire(t, "its executor is gone")
		case !t.live() && !report.IsFinished(t.GetStatus()) && w.outlasts(t.GetLeaseEndedAt().AsTime(), period):
			message := fmt.Sprintf("executor %s/%s released the task, and never reported how it ended",
				t.GetBackend(), t.GetExecutor())
			e.fail(j, failure.Backend, message, nil)
		}
	}
}

// cancelResubmittedOrphans cancels unknown leases once their jobs have been submitted again.
func (e *Engine) cancelResubmittedOrphans(x *executor) {
	for lease, cancelled := range x.orphans {
		if id, _, _ := jobs.OfTask(lease.taskUUID); !cancelled && e.jobs[id] != nil {
			e.cancelOrphan(x, lease, "")
		}
	}
}

func (j *job) overTimeLimit(now time.Time) bool {
	if j.timeLimit <= 0 || j.status.GetEnding() != "" || j.attempt().GetCause() != "" {
		return false
	}
	return now.Sub(j.attempt().GetLeasedAt().AsTime()) >= j.timeLimit && slices.ContainsFunc(j.tasks, (*task).holds)
}

// Idle says that there is no unfinished job, and no executor but lost ones.
func (e *Engine) Idle() bool {
	if len(e.jobs) > 0 {
		return false
	}
	for _, b := range e.backends {
		for _, x := range b.executors {
			if !x.Lost {
				return false
			}
		}
	}
	return true
}

// Tick enforces time limits, and now and then reviews claims and blocked lines. Call it about every second.
func (e *Engine) Tick() {
	for j := range e.active {
		if j.overTimeLimit(e.Now) {
			e.fail(j, jobs.TimeLimit, fmt.Sprintf("it reached its time limit of %v", j.timeLimit), nil)
		}
	}
	if e.Now.Sub(e.reconsideredAt) >= min(5*time.Second, e.settings.ReserveAfter) {
		e.reconsideredAt = e.Now
		e.reconsiderAll()
		e.reviewClaims()
		e.forgetShapes()
		e.forgetFences()
	}
}

// Forget drops what is known of executors and nodes that have long been gone.
func (e *Engine) Forget(before time.Time) {
	for key, n := range e.nodes {
		x := n.backend.serving[key.Hostname]
		gone := !n.State.GetExists() && times.Latest(n.RemovedAt, n.Reported.Received).Before(before)
		inUse := len(n.tasks)+len(n.claims) > 0 || (x != nil && (!x.Lost || len(x.tasks) > 0))
		// A fault can come before the first report of its node.
		awaited := n.Revision == 0 && len(n.lastingFaults()) > 0
		if !gone || inUse || awaited || e.changedNodes[n] {
			continue
		}
		delete(e.nodes, key)
		delete(n.backend.nodes, key.Hostname)
		e.changes.ForgottenNodes = append(e.changes.ForgottenNodes, key)
		if x != nil {
			e.forgetExecutor(x)
		}
		if len(n.backend.nodes) == 0 {
			e.forgetLostExecutors(n.backend)
		}
	}
}

// forgetLostExecutors is for a backend whose last node has been forgotten. A cluster's
// executor belongs to no one node, so it would otherwise stay for ever.
func (e *Engine) forgetLostExecutors(b *backend) {
	for _, x := range b.executors {
		if x.Lost && len(x.tasks) == 0 {
			e.forgetExecutor(x)
		}
	}
}

func (e *Engine) forgetExecutor(x *executor) {
	if x.backend.serving[x.Hostname] == x {
		delete(x.backend.serving, x.Hostname)
	}
	delete(x.backend.executors, x.Name)
	e.changes.ForgottenExecutors = append(e.changes.ForgottenExecutors, x.ExecutorRow)
}
