package describe

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"example.com/muster/services/internal/model/report"
)

// progress gives the state of a pod that has not ended, and says what holds it up.
func (h history) progress(pod *corev1.Pod) taskState {
	v := taskState{status: report.Scheduling, exitCode: exitNone}
	switch {
	case pod.Status.Phase == corev1.PodUnknown:
		return taskState{exitCode: exitNone}
	case h.seenRunning:
		v.status = report.Running
	case pod.Spec.NodeName != "":
		v.status = report.Initializing
	}
	wait, waits := waitOf(pod)
	unplaced := conditionOf(pod, corev1.PodScheduled, corev1.ConditionFalse)
	disruption := disruptionOf(pod)
	switch {
	case !h.deletedAt.IsZero():
		v.reason = report.Terminating
		v.message = "its pod is being deleted"
		if disruption != nil {
			v.message = withDetail(v.message, withDetail(disruption.Reason, disruption.Message))
		}
	case disruption != nil:
		v.reason = disruption.Reason
		v.message = withDetail("its pod is about to be deleted", withDetail(disruption.Reason, disruption.Message))
	case unplaced != nil && pod.Spec.NodeName == "":
		v.reason = unplaced.Reason
		v.message = withDetail(unplaced.Reason, unplaced.Message)
	case waits:
		v.reason = wait.reason
		v.message = wait.message
	case v.status == report.Initializing:
		v.reason = containerCreating
		v.message = "its containers are being created"
	}
	if isSet(h.lastCrash) && v.reason != report.Terminating && v.reason != restarting {
		v.message = strings.TrimPrefix(v.message+"; before its last restart, "+h.lastCrash.Value().message, "; ")
	}
	return v
}

const (
	containerCreating = "ContainerCreating"
	restarting        = "Restarting"
)

func isRoutineWait(reason string) bool {
	return reason == containerCreating || reason == "PodInitializing"
}

func isImageError(reason string) bool {
	switch reason {
	case "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable":
		return true
	}
	return false
}

// waitOf says why one of the pod's containers is not running. It prefers a fault to a routine wait.
func waitOf(pod *corev1.Pod) (found taskState, ok bool) {
	for _, c := range containersOf(pod) {
		var wait taskState
		waiting := c.State.Waiting
		ended := c.State.Terminated
		switch {
		case waiting != nil && isRoutineWait(waiting.Reason):
			wait = taskState{reason: waiting.Reason, message: withDetail(waiting.Reason, "container "+c.Name+" has yet to start")}
		case waiting != nil && waiting.Reason != "":
			wait = taskState{reason: waiting.Reason, message: waitMessage(c.Name, waiting)}
		case ended != nil && ended.ExitCode != 0 && (pod.Spec.RestartPolicy != corev1.RestartPolicyNever || isSidecar(pod, c.Name)):
			wait = taskState{reason: restarting, message: exitMessage(c.Name, ended)}
		case ended != nil && ended.ExitCode != 0:
			wait = taskState{reason: cmp.Or(ended.Reason, "Error"), message: exitMessage(c.Name, ended)}
		default:
			continue
		}
		if !ok || (isRoutineWait(found.reason) && !isRoutineWait(wait.reason)) {
			found, ok = wait, true
		}
	}
	return found, ok
}

func waitMessage(container string, waiting *corev1.ContainerStateWaiting) string {
	return withDetail("container "+container+" cannot start", withDetail(waiting.Reason, waiting.Message))
}

func exitMessage(container string, ended *corev1.ContainerStateTerminated) string {
	exited := fmt.Sprintf("container %s exited with code %d", container, ended.ExitCode)
	return withDetail(exited, withDetail(ended.Reason, ended.Message))
}

// lastCrashOf is the latest failure of a container that restarts, apart from what a deletion did to it.
func lastCrashOf(pod *corev1.Pod, deletedAt time.Time) (crash taskState, ok bool) {
	if pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
		return taskState{}, false
	}
	var latest time.Time
	for _, c := range containersOf(pod) {
		for _, ended := range []*corev1.ContainerStateTerminated{c.LastTerminationState.Terminated, c.State.Terminated} {
			if ended == nil || ended.ExitCode == 0 || ended.Reason == containerStatusUnknown || isSidecar(pod, c.Name) {
				continue
			}
			at := ended.FinishedAt.Time
			causedByDeletion := ended == c.State.Terminated && !deletedAt.IsZero() && !at.Before(deletedAt)
			if !causedByDeletion && !at.Before(latest) {
				crash, ok = failureOf(c.Name, ended), true
				latest = at
			}
		}
	}
	return crash, ok
}
