package describe

import (
	"cmp"
	"slices"
	"strings"
	"time"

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
	// backoffLimitLag is how soon after a container's last restart a Job at its backoffLimit deletes the pod.
	backoffLimitLag = 30 * time.Second
)

// A taskState is a task's status, with the details that are reported beside it.
type taskState struct {
	status          string
	exitCode        int32
	reason, message string
	// needsJob says that the pod's Job, if it has one, may know better why the pod was deleted.
	needsJob bool
}

// An evaluation is a pod's state now, and the states that it would get with no further update. Those
// are worked out in advance because the agent does not keep the pod.
type evaluation struct {
	now, ifDeleted, ifStuck taskState
	// stuckTimeout is zero unless the pod is stuck. stuckSince is zero if the pod does not say since when.
	stuckTimeout time.Duration
	stuckSince   time.Time
}

// evaluate leaves it to Kubernetes to say when a pod has ended.
func evaluate(pod *corev1.Pod, h history) evaluation {
	if HasEnded(pod) {
		return evaluation{now: h.outcome(pod, false)}
	}
	return evaluation{now: h.progress(pod), ifDeleted: h.outcome(pod, true)}
}

// outcome says how a pod ended, or with deleted, how it would have if it went now. The first case
// that applies decides.
func (h history) outcome(pod *corev1.Pod, deleted bool) taskState {
	// A kubelet may show what it has done to the containers before it says why.
	if v, ok := endedByKubelet(pod); ok {
		if v.reason == report.DeadlineExceeded {
			return h.timedOut(v.message)
		}
		return v
	}
	disruption := disruptionOf(pod)
	switch {
	case h.endedByItself, !deleted && h.stopRequestedAt(pod).IsZero():
		return ownOutcome(pod)
	case disruption != nil:
		return disrupted(disruption)
	case h.isCrashing(pod):
		return h.crashedTooOften()
	}
	v := stopped("its pod was deleted")
	if isSet(h.blockedBy) {
		v.message += " while " + h.blockedBy.Value().message
	} else if i := slices.IndexFunc(pod.Status.ContainerStatuses, hasExited); i >= 0 {
		c := pod.Status.ContainerStatuses[i]
		v.message += ", and " + exitMessage(c.Name, c.State.Terminated)
	}
	v.needsJob = true
	return v
}

func hasExited(c corev1.ContainerStatus) bool {
	return c.State.Terminated != nil && c.State.Terminated.Reason != containerStatusUnknown
}

// stopped gives no exit code, since a 0 could be taken for success.
func stopped(why string) taskState {
	return taskState{status: report.FailedCanceled, exitCode: exitNone, reason: report.Deleted, message: why}
}

func (h history) timedOut(message string) taskState {
	v := taskState{
		status:   report.FailedExecTimeout,
		exitCode: exitNone,
		reason:   report.DeadlineExceeded,
		message:  withDetail("it passed its deadline", message),
	}
	if !isSet(h.blockedBy) {
		return v
	}
	wait := h.blockedBy.Value()
	v.message = "it passed its deadline while " + wait.message
	if isImageError(wait.reason) {
		v.status = report.FailedImagePull
		v.reason = wait.reason
	}
	return v
}

// isCrashing says whether a Job's pod was failing when it was deleted, as it is at the Job's backoffLimit.
func (h history) isCrashing(pod *corev1.Pod) bool {
	if pod.Spec.RestartPolicy != corev1.RestartPolicyOnFailure || !isSet(h.lastCrash) {
		return false
	}
	return slices.ContainsFunc(containersOf(pod), func(c corev1.ContainerStatus) bool {
		ended := c.State.Terminated
		backingOff := c.State.Waiting != nil && c.LastTerminationState.Terminated != nil
		failedFirst := ended != nil && ended.ExitCode != 0 && ended.FinishedAt.Time.Before(h.deletedAt)
		justRestarted := c.RestartCount > 0 && !h.deletedAt.IsZero() && h.deletedAt.Sub(runStartOf(c.State)) < backoffLimitLag
		return !isSidecar(pod, c.Name) && (backingOff || failedFirst || justRestarted)
	})
}

func (h history) crashedTooOften() taskState {
	v := h.lastCrash.Value()
	v.message = withDetail("it kept crashing until its pod was deleted", v.message)
	v.needsJob = true
	return v
}

// endedByKubelet is for a pod that its kubelet has refused or ended, which leaves a reason on the pod itself.
func endedByKubelet(pod *corev1.Pod) (taskState, bool) {
	reason := pod.Status.Reason
	message := withDetail(reason, pod.Status.Message)
	switch {
	case reason == "Evicted" && report.BlamesStorageLimit(message):
		return evicted(report.StorageLimitExceeded, message), true
	case reason == "Evicted":
		return evicted(report.NodePressure, message), true
	case reason == "Preempting":
		return preempted(message), true
	case reason == report.DeadlineExceeded:
		return backendError(reason, message), true
	case reason == "Terminated" || reason == "Shutdown" || reason == report.NodeShutdown:
		return backendError(report.NodeShutdown, message), true
	case reason == "" || reason == "NodeLost" || pod.Status.Phase != corev1.PodFailed:
		return taskState{}, false
	case strings.HasPrefix(reason, "OutOf") || reason == "UnexpectedAdmissionError" || startedAt(pod).IsZero():
		return backendError(report.Refused, message), true
	}
	return taskState{}, false
}

func evicted(reason, message string) taskState {
	return taskState{status: report.FailedEvicted, exitCode: exitEvicted, reason: reason, message: message}
}

func preempted(message string) taskState {
	return taskState{status: report.FailedPreempted, exitCode: exitPreempted, reason: report.Preempted, message: message}
}

func backendError(reason, message string) taskState {
	return taskState{status: report.FailedBackendError, exitCode: exitBackendError, reason: reason, message: message}
}

// disruptionOf returns the condition which says that something is about to delete the pod, or nil.
func disruptionOf(pod *corev1.Pod) *corev1.PodCondition {
	return cmp.Or(
		conditionOf(pod, corev1.DisruptionTarget, corev1.ConditionTrue),
		conditionOf(pod, terminationTarget, corev1.ConditionTrue))
}

func disrupted(c *corev1.PodCondition) taskState {
	message := withDetail(c.Reason, c.Message)
	switch reason := report.DisruptionReason(c.Reason, c.Message); {
	case reason == report.Preempted:
		return preempted(message)
	case c.Type == terminationTarget:
		return stopped(message)
	case reason == report.NodeGone, reason == report.NodeShutdown:
		return backendError(reason, message)
	default:
		return evicted(reason, message)
	}
}

// ownOutcome is what the containers say.
func ownOutcome(pod *corev1.Pod) taskState {
	failures := failuresOf(pod)
	_, over := workEnded(pod)
	switch {
	case pod.Status.Phase == corev1.PodSucceeded, len(failures) == 0 && over:
		return taskState{status: report.Completed}
	case len(failures) == 0:
		return unexplainedFailure(pod)
	}
	// A kill for memory often takes a moment longer to show than the failures that it causes.
	if i := slices.IndexFunc(failures, func(f failure) bool { return f.reason == report.OOMKilled }); i >= 0 {
		return failures[i].taskState
	}
	return failures[0].taskState
}

func unexplainedFailure(pod *corev1.Pod) taskState {
	message := cmp.Or(withDetail(pod.Status.Reason, pod.Status.Message), "the pod failed, and no container says why")
	return taskState{status: report.Failed, exitCode: exitUnexplained, message: message}
}

type failure struct {
	taskState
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

func failureOf(container string, ended *corev1.ContainerStateTerminated) taskState {
	message := exitMessage(container, ended)
	switch {
	case ended.Reason == report.OOMKilled:
		return evicted(report.OOMKilled, message)
	case ended.Reason == "StartError":
		return taskState{status: report.FailedStartError, exitCode: exitStartError, reason: ended.Reason, message: message}
	case ended.Reason == containerStatusUnknown:
		return backendError(report.Vanished, message)
	case ended.Reason == "Unknown" && ended.ExitCode == 255:
		// The runtime says this of the containers that it finds dead when it starts.
		return backendError(report.NodeRebooted, withDetail("its node restarted under it", message))
	}
	return taskState{status: report.Failed, exitCode: ended.ExitCode, reason: ended.Reason, message: message}
}
