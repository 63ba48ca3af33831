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

// A Window is an unbroken time in which executors could be heard, and all that they had reported by
// its end has been applied. Nothing expires by any other clock, so our own trouble never ends a lease.
type Window struct{ Since, Through time.Time }

func (w Window) outlasts(from time.Time, period time.Duration) bool {
	return w.Through.Sub(times.Latest(from, w.Since)) >= period
}

// Expire ends the leases that have run out within a window. It returns the nodes of silent workers,
// again and again until Lose has been called for them.
func (e *Engine) Expire(w Window) (silent []fleet.NodeKey) {
	for _, b := range e.backends {
		for _, x := range b.executors {
			e.claimStrays(x)
			period := e.settings.ClusterSilence
			if x.Hostname != "" {
				period = e.settings.LeasePeriod
			}
			if x.Lost || !w.outlasts(x.heardAt, period) {
				continue
			}
			for _, t := range x.tasks {
				if !t.job.shape.service {
					e.expire(t, fmt.Sprintf("executor %s/%s was silent for %v", x.Backend, x.Name, period))
				}
			}
			if x.Hostname != "" && b.serving[x.Hostname] == x {
				silent = append(silent, fleet.NodeKey{Backend: x.Backend, Hostname: x.Hostname})
			} else {
				x.Lost, e.changedExecutors[x] = true, true
			}
		}
	}
	for j := range e.active {
		e.expireWaits(j, w)
	}
	return silent
}

// Lose notes that the silent workers' nodes have been removed, as of a time.
func (e *Engine) Lose(nodes []fleet.NodeKey, at time.Time) {
	for _, key := range nodes {
		if x := e.backend(key.Backend).serving[key.Hostname]; x != nil && x.heardAt.Before(at) {
			x.Lost, e.changedExecutors[x] = true, true
		}
	}
}

func (e *Engine) expire(t *task, reason string) {
	if !t.live() {
		return
	}
	e.revoke(t, reason)
	if t.Expired = true; t.GetStatus() == report.Completed {
		e.settle(t.job)
	} else {
		e.fail(t.job, jobs.LeaseExpired, reason, nil)
	}
}

func (e *Engine) expireWaits(j *job, w Window) {
	period := e.settings.LeasePeriod
	for _, t := range j.tasks {
		switch {
		case !e.active[j]:
		case t.GetLease() == jobs.Offered && w.outlasts(j.attempt().GetLeasedAt().AsTime(), period) && t.GetStatus() == "":
			e.expire(t, fmt.Sprintf("executor %s/%s did not accept the lease within %v", t.GetBackend(), t.GetExecutor(), period))
		case t.executor.Lost && t.order != nil:
			// A service that has been cancelled. Its worker is told if it ever returns.
			e.expire(t, "its executor is gone")
		case !t.live() && !report.IsFinished(t.GetStatus()) && w.outlasts(t.GetLeaseEndedAt().AsTime(), period):
			e.fail(j, failure.Backend, fmt.Sprintf("executor %s/%s released the task, and never reported how it ended", t.GetBackend(), t.GetExecutor()), nil)
		}
	}
}

// claimStrays cancels unknown leases once their jobs have been submitted again.
func (e *Engine) claimStrays(x *executor) {
	for lease, cancelled := range x.strays {
		if id, _, _ := jobs.OfTask(lease.taskUUID); !cancelled && e.jobs[id] != nil {
			e.addStray(x, lease, "")
		}
	}
}

// Tick does what only waits for the time. Call it every second or so.
func (e *Engine) Tick() {
	for j := range e.active {
		if j.timeLimit > 0 && j.status.GetEnding() == "" && j.attempt().GetCause() == "" && e.Now.Sub(j.attempt().GetLeasedAt().AsTime()) >= j.timeLimit &&
			slices.ContainsFunc(j.tasks, (*task).holds) {
			e.fail(j, jobs.TimeLimit, fmt.Sprintf("it reached its time limit of %v", j.timeLimit), nil)
		}
	}
	if e.Now.Sub(e.reconsideredAt) >= min(5*time.Second, e.settings.ReserveAfter) {
		e.reconsideredAt, e.stirred, e.reconsider = e.Now, true, true
		e.reviewClaims()
		e.forgetShapes()
	}
}

// Forget drops what is known of executors and nodes that have long been gone.
func (e *Engine) Forget(before time.Time) {
	for key, n := range e.nodes {
		x := n.backend.serving[key.Hostname]
		gone := !n.State.GetExists() && times.Latest(n.RemovedAt, n.Reported.Received).Before(before) && len(n.tasks)+len(n.claims) == 0
		if !gone || e.changedNodes[n] || (x != nil && (!x.Lost || len(x.tasks) > 0)) {
			continue
		}
		if n.soft {
			e.softNodes--
		}
		delete(e.nodes, key)
		delete(n.backend.nodes, key.Hostname)
		if e.changes.ForgottenNodes = append(e.changes.ForgottenNodes, key); x != nil {
			delete(n.backend.serving, key.Hostname)
			delete(n.backend.executors, x.Name)
			e.changes.ForgottenExecutors = append(e.changes.ForgottenExecutors, x.ExecutorRow)
		}
	}
}
