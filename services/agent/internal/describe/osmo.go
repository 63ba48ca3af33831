package describe

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"example.com/muster/services/internal/model/report"
)

const exitOtherWaiting = 999

// controlContainer outlives the user's container in OSMO's pods, to upload its output.
const controlContainer = "osmo-ctrl"

var (
	exitOffsets  = map[string]int32{"osmo-init": 255, "preflight-test": 1000, controlContainer: 2000}
	waitingCodes = map[string]int32{"ImagePullBackOff": 301, "ErrImagePull": 302, "CrashLoopBackOff": 304}
	// stuckTimeouts say how long a pod may be stuck for a reason that often passes.
	stuckTimeouts = map[string]time.Duration{report.ConfigError: 10 * time.Minute, containerStatusUnknown: 30 * time.Minute}
)

func newState(status string, exitCode int32, message string) taskState {
	return taskState{status: status, exitCode: exitCode, message: message}
}

// evaluateOSMO keeps OSMO's statuses and exit codes, on which its engine acts. The reason is Muster's
// own, and says what happened.
func evaluateOSMO(pod *corev1.Pod, h history) evaluation {
	e := evaluation{
		now:       statusByOSMO(pod),
		ifDeleted: newState(report.FailedBackendError, exitBackendError, "the pod was deleted before it finished"),
	}
	disruption := disruptionOf(pod)
	outcome := h.outcome(pod, true)
	switch {
	case !report.IsFinished(e.now.status):
		progress := h.progress(pod)
		e.now.reason = progress.reason
		e.now.message = progress.message
		e.ifDeleted.reason = outcome.reason
		if f, ok := worst(faultsOf(pod), report.ConfigError, containerStatusUnknown); ok {
			e.ifStuck = newState(report.FailedBackendError, exitBackendError, "the pod has been stuck for too long: "+f.message)
			e.stuckTimeout = stuckTimeouts[f.reason]
			e.stuckSince = unreadySince(pod)
		}
	case e.now.status == report.Completed:
	case disruption != nil && !h.endedByItself && pod.Status.Reason == "":
		e.now.reason = disrupted(disruption).reason
	case outcome.reason != report.Deleted || !h.deletedAt.IsZero():
		e.now.reason = outcome.reason
	}
	return e
}

// statusByOSMO gives a pod's status. The first case that applies decides.
func statusByOSMO(pod *corev1.Pod) taskState {
	if pod.Status.Phase == corev1.PodUnknown {
		return taskState{exitCode: exitNone}
	}
	if v, ended := endedByCluster(pod); ended {
		return v
	}
	faults := faultsOf(pod)
	if f, ok := worst(faults, report.OOMKilled); ok {
		return newState(report.FailedEvicted, exitEvicted, f.message)
	}
	if f, ok := worst(faults, "StartError"); ok {
		return newState(report.FailedStartError, exitStartError, f.message)
	}
	if f, ok := worst(faults, "ImagePullBackOff", "ErrImagePull"); ok {
		return newState(report.FailedImagePull, f.exitCode, f.message)
	}
	failed := pod.Status.Phase == corev1.PodFailed
	if f, ok := worst(faults, report.ConfigError, containerStatusUnknown); ok {
		if failed {
			return newState(report.FailedBackendError, exitBackendError, f.message)
		}
		return progressByOSMO(pod)
	}
	// After a failed init container the control container never starts, so there is nothing to wait for.
	inInit := slices.ContainsFunc(faults, func(f fault) bool { return f.inInit })
	if f, ok := worst(faults); ok && (failed || inInit || !awaitsControl(pod)) {
		return newState(report.Failed, f.exitCode, f.message)
	}
	if failed {
		return unexplainedFailure(pod)
	}
	return progressByOSMO(pod)
}

func endedByCluster(pod *corev1.Pod) (taskState, bool) {
	message := withDetail(pod.Status.Reason, pod.Status.Message)
	switch pod.Status.Reason {
	case "Evicted":
		return newState(report.FailedEvicted, exitEvicted, message), true
	case "StartError":
		return newState(report.FailedStartError, exitStartError, message), true
	case "UnexpectedAdmissionError":
		return newState(report.FailedBackendError, exitBackendError, message), true
	}
	var v taskState
	for _, c := range pod.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Reason == corev1.PodReasonPreemptionByScheduler:
			return newState(report.FailedPreempted, exitPreempted, withDetail(c.Reason, c.Message)), true
		case c.Type == corev1.DisruptionTarget:
			v = newState(report.FailedBackendError, exitBackendError, withDetail(c.Reason, c.Message))
		}
	}
	return v, v.status != ""
}

func progressByOSMO(pod *corev1.Pod) taskState {
	initializing := slices.ContainsFunc(pod.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool {
		waiting := c.State.Waiting
		return waiting != nil && isRoutineWait(waiting.Reason)
	})
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		return taskState{status: report.Completed}
	case initializing:
		return taskState{status: report.Initializing, exitCode: exitNone}
	case pod.Status.Phase == corev1.PodRunning:
		return taskState{status: report.Running, exitCode: exitNone}
	}
	return taskState{status: report.Scheduling, exitCode: exitNone}
}

// A fault is what is wrong with one container.
type fault struct {
	reason, message string
	exitCode        int32
	inInit          bool
}

func faultsOf(pod *corev1.Pod) (faults []fault) {
	for i, c := range containersOf(pod) {
		var f fault
		ended := c.State.Terminated
		waiting := c.State.Waiting
		exitedBadly := ended != nil && ended.Reason != "Completed" && (ended.Reason != "" || ended.ExitCode != 0)
		switch {
		// A sidecar is killed when the work is done, and its exit says nothing about that work.
		case exitedBadly && !isSidecar(pod, c.Name):
			f = fault{reason: ended.Reason, exitCode: exitCodeOf(c.Name, ended)}
			f.message = exitMessage(c.Name, ended)
		case waiting != nil && pod.Status.Phase != corev1.PodSucceeded && isWaitingError(waiting.Reason):
			f = fault{reason: waiting.Reason, exitCode: cmp.Or(waitingCodes[waiting.Reason], exitOtherWaiting)}
			f.message = waitMessage(c.Name, waiting)
		default:
			continue
		}
		f.exitCode += exitOffsets[c.Name]
		f.inInit = i < len(pod.Status.InitContainerStatuses)
		faults = append(faults, f)
	}
	return faults
}

// worst is the fault with the highest code, among those with one of the reasons if any are given.
func worst(faults []fault, reasons ...string) (found fault, ok bool) {
	for _, f := range faults {
		if (len(reasons) == 0 || slices.Contains(reasons, f.reason)) && (!ok || f.exitCode > found.exitCode) {
			found, ok = f, true
		}
	}
	return found, ok
}

func exitCodeOf(container string, ended *corev1.ContainerStateTerminated) int32 {
	var message struct{ Code *int32 }
	if container == controlContainer && json.Unmarshal([]byte(ended.Message), &message) == nil && message.Code != nil {
		return *message.Code
	}
	return ended.ExitCode
}

func isWaitingError(reason string) bool {
	return slices.ContainsFunc([]string{"Failed", "BackOff", "Err", containerStatusUnknown}, func(sign string) bool {
		return strings.Contains(reason, sign)
	})
}

func awaitsControl(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name == controlContainer && c.State.Terminated == nil
	})
}

func unreadySince(pod *corev1.Pod) time.Time {
	if c := conditionOf(pod, corev1.PodReady, corev1.ConditionFalse); c != nil && !c.LastTransitionTime.IsZero() {
		return c.LastTransitionTime.UTC()
	}
	return pod.CreationTimestamp.UTC()
}
