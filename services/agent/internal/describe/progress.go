package describe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"example.com/muster/services/internal/model/report"
)

// progress says where a pod stands that has not ended, and what holds it up.
func (h history) progress(pod *corev1.Pod) verdict {
	v := verdict{status: report.Scheduling, exitCode: exitNone}
	switch {
	case pod.Status.Phase == corev1.PodUnknown:
		return verdict{exitCode: exitNone}
	case h.ran:
		v.status = report.Running
	case pod.Spec.NodeName != "":
		v.status = report.Initializing
	}
	wait, waits := waitOf(pod)
	unplaced, disruption := conditionOf(pod, corev1.PodScheduled, corev1.ConditionFalse), disruptionOf(pod)
	switch {
	case !h.deletedAt.IsZero():
		v.reason, v.message = report.Terminating, "its pod is being deleted"
		if disruption != nil {
			v.message = explain(v.message, explain(disruption.Reason, disruption.Message))
		}
	case disruption != nil:
		v.reason, v.message = disruption.Reason, explain("its pod is about to be deleted", explain(disruption.Reason, disruption.Message))
	case unplaced != nil && pod.Spec.NodeName == "":
		v.reason, v.message = unplaced.Reason, explain(unplaced.Reason, unplaced.Message)
	case waits:
		v.reason, v.message = wait.reason, wait.message
	case v.status == report.Initializing:
		v.reason, v.message = containerCreating, "its containers are being created"
	}
	if h.lastCrash != (unique.Handle[verdict]{}) && v.reason != report.Terminating && v.reason != restarting {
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
	return slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable"}, reason)
}

// waitOf is the most telling reason why one of the pod's containers is not running.
func waitOf(pod *corev1.Pod) (found verdict, ok bool) {
	for _, c := range containersOf(pod) {
		var wait verdict
		switch waiting, ended := c.State.Waiting, c.State.Terminated; {
		case waiting != nil && isRoutineWait(waiting.Reason):
			wait = verdict{reason: waiting.Reason, message: explain(waiting.Reason, "container "+c.Name+" has yet to start")}
		case waiting != nil && waiting.Reason != "":
			wait = verdict{reason: waiting.Reason, message: cannotStart(c.Name, waiting)}
		case ended != nil && ended.ExitCode != 0 && (pod.Spec.RestartPolicy != corev1.RestartPolicyNever || isSidecar(pod, c.Name)):
			wait = verdict{reason: restarting, message: exitOf(c.Name, ended)}
		case ended != nil && ended.ExitCode != 0:
			wait = verdict{reason: cmp.Or(ended.Reason, "Error"), message: exitOf(c.Name, ended)}
		default:
			continue
		}
		if !ok || (isRoutineWait(found.reason) && !isRoutineWait(wait.reason)) {
			found, ok = wait, true
		}
	}
	return found, ok
}

func cannotStart(container string, waiting *corev1.ContainerStateWaiting) string {
	return explain("container "+container+" cannot start", explain(waiting.Reason, waiting.Message))
}

func exitOf(container string, ended *corev1.ContainerStateTerminated) string {
	return explain(fmt.Sprintf("container %s exited with code %d", container, ended.ExitCode), explain(ended.Reason, ended.Message))
}

// lastCrashOf is the latest failure of a container that restarts, apart from what a deletion did to it.
func lastCrashOf(pod *corev1.Pod, deletedAt time.Time) (crash verdict, ok bool) {
	if pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
		return verdict{}, false
	}
	var latest time.Time
	for _, c := range containersOf(pod) {
		for _, ended := range []*corev1.ContainerStateTerminated{c.LastTerminationState.Terminated, c.State.Terminated} {
			if ended == nil || ended.ExitCode == 0 || ended.Reason == containerStatusUnknown || isSidecar(pod, c.Name) {
				continue
			}
			if at := ended.FinishedAt.Time; !at.Before(latest) && (deletedAt.IsZero() || at.Before(deletedAt) || ended != c.State.Terminated) {
				crash, latest, ok = failureOf(c.Name, ended), at, true
			}
		}
	}
	return crash, ok
}
