package describe

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"example.com/muster/services/internal/model/report"
)

// Exit codes for ends that no container's code describes. They are OSMO's.
const (
	exitNone         = -1
	exitBackendError = 3001
	exitStartError   = 3003
	exitEvicted      = 3004
	exitPreempted    = 3006
	exitUnexplained  = 4000
)

const (
	containerStatusUnknown = "ContainerStatusUnknown"
	// terminationTarget is the condition that Kueue gives a pod before it deletes it.
	terminationTarget = "TerminationTarget"
	// giveUpLag is how soon after a container's last restart a Job that has had enough deletes its pod.
	giveUpLag = 30 * time.Second
	// leasePatience is how long one of Muster's own jobs may hold its GPUs with a container that cannot start.
	leasePatience = 10 * time.Minute
)

// A verdict is where a pod stands.
type verdict struct {
	status          string
	exitCode        int32
	reason, message string
	asksJob         bool
}

// A judgement is a pod's verdict, and those that it would get with no further word of it.
type judgement struct {
	now, ifDeleted, ifStuck verdict
	// patience is zero unless the pod is stuck, as it has been since stuckSince if that is known.
	patience   time.Duration
	stuckSince time.Time
}

// judge leaves it to Kubernetes to say when a pod has ended.
func judge(pod *corev1.Pod, h history) judgement {
	if HasEnded(pod) {
		return judgement{now: h.outcome(pod, false)}
	}
	return judgement{now: h.progress(pod), ifDeleted: h.outcome(pod, true)}
}

// judgeLeased is for a pod of Muster's own. No controller will end that if it cannot go on, so this does.
func judgeLeased(pod *corev1.Pod, h history) judgement {
	j := judge(pod, h)
	if status := pod.Annotations[StopStatusAnnotation]; strings.HasPrefix(status, report.Failed) && !h.endedByItself {
		if j.ifDeleted = (verdict{status: text(status), exitCode: exitNone, message: pod.Annotations[StopReasonAnnotation]}); HasEnded(pod) {
			j.now = j.ifDeleted
		}
		return j
	}
	switch {
	case HasEnded(pod):
	case h.endedByItself && HasFailed(pod) && IsBusy(pod):
		j.now = j.ifDeleted
	case h.obstacle != (unique.Handle[verdict]{}) && !h.ran && h.deletedAt.IsZero():
		j.ifStuck, j.patience = h.obstacle.Value(), leasePatience
		if j.ifStuck.status, j.ifStuck.exitCode = report.Failed, exitOtherWaiting; isImageError(j.ifStuck.reason) {
			j.ifStuck.status, j.ifStuck.exitCode = report.FailedImagePull, cmp.Or(waitingCodes[j.ifStuck.reason], exitOtherWaiting)
		}
	}
	return j
}

// outcome says how a pod ended, or with deleted, how it would have if it went now. The first case
// that applies decides.
func (h history) outcome(pod *corev1.Pod, deleted bool) verdict {
	// A kubelet may show what it has done to the containers before it says why.
	if v, ok := endedByKubelet(pod); ok && v.reason == report.DeadlineExceeded {
		return h.outOfTime(v.message)
	} else if ok {
		return v
	}
	switch c := disruptionOf(pod); {
	case h.endedByItself, !deleted && h.toldAt(pod).IsZero():
		return ownOutcome(pod)
	case c != nil:
		return disrupted(c)
	case h.isCrashing(pod):
		return h.crashedTooOften()
	}
	v := stopped("its pod was deleted")
	if h.obstacle != (unique.Handle[verdict]{}) {
		v.message += " while " + h.obstacle.Value().message
	} else if i := slices.IndexFunc(pod.Status.ContainerStatuses, hasExited); i >= 0 {
		c := pod.Status.ContainerStatuses[i]
		v.message += ", and " + exitOf(c.Name, c.State.Terminated)
	}
	v.asksJob = true
	return v
}

func hasExited(c corev1.ContainerStatus) bool {
	return c.State.Terminated != nil && c.State.Terminated.Reason != containerStatusUnknown
}

// stopped has no exit code, lest a 0 be taken for success.
func stopped(why string) verdict {
	return verdict{status: report.FailedCanceled, exitCode: exitNone, reason: report.Deleted, message: why}
}

func (h history) outOfTime(message string) verdict {
	v := verdict{status: report.FailedExecTimeout, exitCode: exitNone, reason: report.DeadlineExceeded, message: explain("it passed its deadline", message)}
	if h.obstacle == (unique.Handle[verdict]{}) {
		return v
	}
	wait := h.obstacle.Value()
	v.message = "it passed its deadline while " + wait.message
	if isImageError(wait.reason) {
		v.status, v.reason = report.FailedImagePull, wait.reason
	}
	return v
}

// isCrashing says whether a Job's pod was failing when it was deleted, as it is at the Job's backoffLimit.
func (h history) isCrashing(pod *corev1.Pod) bool {
	if pod.Spec.RestartPolicy != corev1.RestartPolicyOnFailure || h.lastCrash == (unique.Handle[verdict]{}) {
		return false
	}
	return slices.ContainsFunc(containersOf(pod), func(c corev1.ContainerStatus) bool {
		ended := c.State.Terminated
		down := (c.State.Waiting != nil && c.LastTerminationState.Terminated != nil) ||
			(ended != nil && ended.ExitCode != 0 && ended.FinishedAt.Time.Before(h.deletedAt))
		return !isSidecar(pod, c.Name) && (down || (c.RestartCount > 0 && !h.deletedAt.IsZero() && h.deletedAt.Sub(runStartOf(c.State)) < giveUpLag))
	})
}

func (h history) crashedTooOften() verdict {
	v := h.lastCrash.Value()
	v.message, v.asksJob = explain("it kept crashing until its pod was deleted", v.message), true
	return v
}

// endedByKubelet is for a pod that its kubelet has refused or ended, which leaves a reason on the pod itself.
func endedByKubelet(pod *corev1.Pod) (verdict, bool) {
	reason := pod.Status.Reason
	v := verdict{status: report.FailedBackendError, exitCode: exitBackendError, message: explain(reason, pod.Status.Message)}
	switch {
	case reason == "Evicted":
		if v.status, v.exitCode, v.reason = report.FailedEvicted, exitEvicted, report.NodePressure; report.BlamesStorageLimit(v.message) {
			v.reason = report.StorageLimitExceeded
		}
	case reason == "Preempting":
		v.status, v.exitCode, v.reason = report.FailedPreempted, exitPreempted, report.Preempted
	case reason == report.DeadlineExceeded:
		v.reason = reason
	case reason == "Terminated" || reason == "Shutdown" || reason == report.NodeShutdown:
		v.reason = report.NodeShutdown
	case reason == "" || reason == "NodeLost" || pod.Status.Phase != corev1.PodFailed:
		return verdict{}, false
	case strings.HasPrefix(reason, "OutOf") || reason == "UnexpectedAdmissionError" || startedAt(pod).IsZero():
		v.reason = report.Refused
	default:
		return verdict{}, false
	}
	return v, true
}

func disruptionOf(pod *corev1.Pod) *corev1.PodCondition {
	return cmp.Or(conditionOf(pod, corev1.DisruptionTarget, corev1.ConditionTrue), conditionOf(pod, terminationTarget, corev1.ConditionTrue))
}

func disrupted(c *corev1.PodCondition) verdict {
	message := explain(c.Reason, c.Message)
	switch {
	case strings.Contains(c.Reason, "Preempt"):
		return verdict{status: report.FailedPreempted, exitCode: exitPreempted, reason: report.Preempted, message: message}
	case c.Type == terminationTarget:
		return stopped(message)
	case c.Reason == report.NodeGone:
		return verdict{status: report.FailedBackendError, exitCode: exitBackendError, reason: report.NodeGone, message: message}
	case c.Reason == corev1.PodReasonTerminationByKubelet && strings.Contains(c.Message, "node shutdown"):
		return verdict{status: report.FailedBackendError, exitCode: exitBackendError, reason: report.NodeShutdown, message: message}
	}
	v := verdict{status: report.FailedEvicted, exitCode: exitEvicted, reason: report.EvictedByAPI, message: message}
	switch c.Reason {
	case report.EvictedByTaint:
		v.reason = c.Reason
	case corev1.PodReasonTerminationByKubelet:
		v.reason = report.NodePressure
	}
	return v
}

// ownOutcome is what the containers say.
func ownOutcome(pod *corev1.Pod) verdict {
	failures := failuresOf(pod)
	_, over := workEnded(pod)
	switch {
	case pod.Status.Phase == corev1.PodSucceeded, len(failures) == 0 && over:
		return verdict{status: report.Completed}
	case len(failures) == 0:
		return unexplainedFailure(pod)
	}
	// A kill for memory often takes a moment longer to show than the failures that it causes.
	return failures[max(0, slices.IndexFunc(failures, func(f failure) bool { return f.reason == report.OOMKilled }))].verdict
}

func unexplainedFailure(pod *corev1.Pod) verdict {
	message := cmp.Or(explain(pod.Status.Reason, pod.Status.Message), "the pod failed, and no container says why")
	return verdict{status: report.Failed, exitCode: exitUnexplained, message: message}
}

type failure struct {
	verdict
	at time.Time
}

// failuresOf lists the containers that have failed, earliest first. A sidecar is killed when the
// work is done, and its exit says nothing about that work.
func failuresOf(pod *corev1.Pod) (failures []failure) {
	for _, c := range containersOf(pod) {
		if ended := c.State.Terminated; ended != nil && ended.ExitCode != 0 && !isSidecar(pod, c.Name) {
			failures = append(failures, failure{failureOf(c.Name, ended), ended.FinishedAt.Time})
		}
	}
	// One with no time was lost sight of when the pod was torn down, and so comes last.
	slices.SortStableFunc(failures, func(a, b failure) int {
		if a.at.IsZero() || b.at.IsZero() {
			return b.at.Compare(a.at)
		}
		return a.at.Compare(b.at)
	})
	return failures
}

func failureOf(container string, ended *corev1.ContainerStateTerminated) verdict {
	v := verdict{status: report.Failed, exitCode: ended.ExitCode, reason: ended.Reason, message: exitOf(container, ended)}
	switch {
	case ended.Reason == report.OOMKilled:
		v.status, v.exitCode = report.FailedEvicted, exitEvicted
	case ended.Reason == "StartError":
		v.status, v.exitCode = report.FailedStartError, exitStartError
	case ended.Reason == containerStatusUnknown:
		v.status, v.exitCode, v.reason = report.FailedBackendError, exitBackendError, report.Vanished
	case ended.Reason == "Unknown" && ended.ExitCode == 255:
		// The runtime says this of the containers that it finds dead when it starts.
		v.status, v.exitCode, v.reason = report.FailedBackendError, exitBackendError, report.NodeRebooted
		v.message = explain("its node restarted under it", v.message)
	}
	return v
}
