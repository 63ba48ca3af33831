package describe

import (
	"cmp"
	"slices"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"example.com/muster/services/internal/base/times"
)

// A history is what a pod has shown that its later states may no longer show.
type history struct {
	// deletedAt is when its deletion began. The kubelet's own, last deletion overwrites that.
	deletedAt time.Time
	// endedByItself says that its work was over before it was deleted or marked for that.
	endedByItself bool
	// watched says that it has been seen before it ended, and ran that it has been seen running.
	watched, ran bool
	// lastCrash is the latest failure after which a container was to be started again.
	lastCrash unique.Handle[verdict]
	// obstacle is why a container could not start when the pod was last left alone.
	obstacle unique.Handle[verdict]
}

func (h *history) see(pod *corev1.Pod) {
	if deleted := pod.DeletionTimestamp; deleted != nil {
		grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		h.deletedAt = times.Earliest(h.deletedAt, deleted.Add(-grace).UTC())
	}
	h.watched = h.watched || !HasEnded(pod)
	h.ran = h.ran || pod.Status.Phase == corev1.PodRunning
	if crash, ok := lastCrashOf(pod, h.deletedAt); ok {
		h.lastCrash = unique.Make(crash)
	}
	if !HasEnded(pod) && h.deletedAt.IsZero() {
		h.obstacle = unique.Handle[verdict]{}
		if wait, ok := waitOf(pod); ok && !isRoutineWait(wait.reason) {
			h.obstacle = unique.Make(wait)
		}
	}
	if at, over := workEnded(pod); over && !h.endedByItself {
		// Kubernetes' times are whole seconds. In a tie, only having seen the end first decides for it.
		toldAt := h.toldAt(pod)
		h.endedByItself = toldAt.IsZero() || (!at.IsZero() && at.Before(toldAt))
	}
}

// toldAt is when the pod was told to stop, or zero. A disruption's condition comes just before the
// deletion, but may also be withdrawn without one.
func (h history) toldAt(pod *corev1.Pod) time.Time {
	if c := disruptionOf(pod); c != nil && (!h.deletedAt.IsZero() || pod.Status.Phase == corev1.PodFailed) {
		return cmp.Or(times.Earliest(h.deletedAt, c.LastTransitionTime.UTC()), pod.CreationTimestamp.UTC(), time.Unix(0, 0))
	}
	return h.deletedAt
}

// workEnded says whether the containers have decided the pod's outcome, and when, if they say.
func workEnded(pod *corev1.Pod) (at time.Time, over bool) {
	if failed := failuresOf(pod); pod.Spec.RestartPolicy == corev1.RestartPolicyNever && len(failed) > 0 {
		return failed[0].at, true
	}
	over = pod.Spec.RestartPolicy != corev1.RestartPolicyAlways && len(pod.Status.ContainerStatuses) > 0
	for _, c := range pod.Status.ContainerStatuses {
		ended := c.State.Terminated
		if ended == nil || ended.ExitCode != 0 {
			return time.Time{}, false
		}
		at = times.Latest(at, ended.FinishedAt.Time)
	}
	return at, over
}

func containersOf(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func isSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == name && ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	})
}

func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) *corev1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == kind && c.Status == status {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// restartsOf leaves out the one that a kubelet counts when it loses sight of a container for good.
func restartsOf(pod *corev1.Pod) (restarts int32) {
	for _, c := range containersOf(pod) {
		last := c.LastTerminationState.Terminated
		if restarts += c.RestartCount; c.RestartCount > 0 && HasEnded(pod) && last != nil && last.Reason == containerStatusUnknown {
			restarts--
		}
	}
	return restarts
}

// placedAt is when the pod's node began to hold its requests for it, or zero if it has no node.
func placedAt(pod *corev1.Pod) time.Time {
	if pod.Spec.NodeName == "" {
		return time.Time{}
	}
	at := startedAt(pod)
	if pod.Status.StartTime != nil {
		at = times.Earliest(at, pod.Status.StartTime.Time)
	}
	if c := conditionOf(pod, corev1.PodScheduled, corev1.ConditionTrue); c != nil {
		at = times.Earliest(at, c.LastTransitionTime.Time)
	}
	return cmp.Or(at, pod.CreationTimestamp.Time)
}

// startedAt is when the pod's work first began to run, or zero if it has not. A container shows only
// its last two runs, so after more the kubelet's first sight of the pod stands in.
func startedAt(pod *corev1.Pod) (at time.Time) {
	var admitted time.Time
	if pod.Status.StartTime != nil {
		admitted = pod.Status.StartTime.Time
	}
	for _, c := range pod.Status.ContainerStatuses {
		first := runStartOf(c.State)
		if c.LastTerminationState.Terminated != nil {
			first = times.Earliest(first, runStartOf(c.LastTerminationState))
		}
		if c.RestartCount > 1 || (c.RestartCount == 1 && (c.State.Waiting != nil || c.LastTerminationState.Terminated == nil)) {
			first = times.Earliest(first, admitted)
		}
		at = times.Earliest(at, first)
	}
	if at.IsZero() && pod.Status.Phase == corev1.PodRunning {
		return admitted
	}
	return at
}

// runStartOf is zero for a container that could not be started, which containerd dates to 1970.
func runStartOf(state corev1.ContainerState) time.Time {
	switch {
	case state.Running != nil:
		return state.Running.StartedAt.Time
	case state.Terminated != nil && state.Terminated.StartedAt.Unix() > 0:
		return state.Terminated.StartedAt.Time
	}
	return time.Time{}
}

// finishedAt is when the pod's last container ended. One that is down between restarts holds its GPUs
// until it is told to stop. It is zero if the pod does not say, but has only just ended.
func (h history) finishedAt(pod *corev1.Pod) (at time.Time) {
	_, byKubelet := endedByKubelet(pod)
	exact := !byKubelet || (pod.Spec.RestartPolicy == corev1.RestartPolicyNever && !startedAt(pod).IsZero())
	for _, c := range containersOf(pod) {
		if ended := c.State.Terminated; ended != nil && ended.FinishedAt.Unix() > 0 {
			at = times.Latest(at, ended.FinishedAt.Time)
		} else if ended != nil || c.State.Running != nil {
			exact = false
		}
	}
	if !h.endedByItself {
		at = times.Latest(at, h.deletedAt)
	}
	switch {
	case exact && !at.IsZero():
		return at
	case h.watched || !HasEnded(pod):
		return time.Time{}
	}
	// It may have been dead for weeks. The last thing that happened to it is the best guess.
	for _, c := range pod.Status.Conditions {
		at = times.Latest(at, c.LastTransitionTime.Time)
	}
	return times.Latest(at, times.Latest(placedAt(pod), startedAt(pod)))
}
