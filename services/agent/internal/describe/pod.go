package describe

import (
	"slices"
	"strconv"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	operatorpb "example.com/muster/proto/operator"
)

// OSMO's labels.
const (
	workflowLabel = "osmo.workflow_uuid"
	taskLabel     = "osmo.task_uuid"
	retryLabel    = "osmo.retry_id"
)

// What the executor puts on a job's pod. The last two say why it is deleting it.
const (
	JobLabel             = "muster/job"
	TaskLabel            = "muster/task"
	AttemptLabel         = "muster/attempt"
	QueueAnnotation      = "muster/queue"
	StopStatusAnnotation = "muster/stop-status"
	StopReasonAnnotation = "muster/stop-reason"
)

// gpuResources start the names under which device plugins offer GPUs, whole or in part.
var gpuResources = []string{"nvidia.com/gpu", "nvidia.com/mig-", "amd.com/gpu", "gpu.intel.com/"}

// A Picker says which pods are tasks.
type Picker struct {
	// A pod is picked for asking for a GPU if GPUPods is set, for matching a selector, or for having OSMO's labels.
	GPUPods   bool
	Selectors []labels.Selector
	// Namespaces limits all of those, unless it is empty.
	Namespaces []string
	TeamLabel  string
	// JobNamespaces are where the executor's pods are, which are tasks whatever the rest says.
	JobNamespaces []string
}

// A Pod is what the agent keeps of every pod.
type Pod struct {
	UID types.UID
	// Node is where the pod takes its Share. It is zero if the pod is unbound or finished.
	Node  unique.Handle[string]
	Share Share
	// Attempt is what the pod is as a task, or would be under other settings.
	Attempt Attempt
	Ended   bool
	// Task is nil for most pods.
	Task *Task
}

// An Attempt names one try at a task.
type Attempt struct {
	TaskUUID string
	RetryID  int32
}

// Ref is the attempt as messages name it.
func (a Attempt) Ref() *operatorpb.AttemptRef {
	return &operatorpb.AttemptRef{TaskUuid: a.TaskUUID, RetryId: a.RetryID}
}

// TrimPod describes a pod. before is the task that it has been so far, or nil: a pod's status forgets
// some of what its outcome depends on, and a task stays one when its labels change.
func (p Picker) TrimPod(pod *corev1.Pod, before *Task) Pod {
	trimmed, requests := Pod{UID: pod.UID, Attempt: attemptOf(pod, p.isLeased(pod)), Ended: HasEnded(pod)}, requestsOf(pod)
	if before != nil && before.Attempt != trimmed.Attempt {
		before = nil
	}
	if before != nil || p.Picks(pod) {
		trimmed.Task = p.task(pod, trimmed.Attempt, requests, before)
	}
	if trimmed.Task == nil && pod.Labels[TaskLabel] != "" {
		// It may be a job's, in a namespace that the agent no longer serves.
		trimmed.Attempt = attemptOf(pod, true)
	}
	if pod.Spec.NodeName != "" && !trimmed.Ended {
		trimmed.Node, trimmed.Share = unique.Make(pod.Spec.NodeName), shareOf(requests, trimmed.Task != nil, p.isLeased(pod))
		// A task's pod is named too, as Muster may have given the task up for lost.
		if obstacle := ObstacleTo(pod); AsksForGPU(pod) || (trimmed.Task != nil && obstacle != "") {
			trimmed.Share.occupant = unique.Make(Occupant{pod.Namespace, pod.Name, obstacle})
		}
	}
	return trimmed
}

// Picks says whether a pod is a task.
func (p Picker) Picks(pod *corev1.Pod) bool {
	matches := func(s labels.Selector) bool { return s.Matches(labels.Set(pod.Labels)) }
	return p.isLeased(pod) || (p.Covers(pod.Namespace) && (isOSMOs(pod) || (p.GPUPods && AsksForGPU(pod)) || slices.ContainsFunc(p.Selectors, matches)))
}

// Covers says whether pods in a namespace can be tasks.
func (p Picker) Covers(namespace string) bool {
	return len(p.Namespaces) == 0 || slices.Contains(p.Namespaces, namespace)
}

func (p Picker) isLeased(pod *corev1.Pod) bool {
	return pod.Labels[TaskLabel] != "" && slices.Contains(p.JobNamespaces, pod.Namespace)
}

func isOSMOs(pod *corev1.Pod) bool {
	return pod.Labels[workflowLabel] != "" && pod.Labels[taskLabel] != ""
}

func attemptOf(pod *corev1.Pod, leased bool) Attempt {
	labelled := func(task, retry string) Attempt {
		number, err := strconv.ParseInt(pod.Labels[retry], 10, 32)
		if err != nil {
			number = 0
		}
		return Attempt{pod.Labels[task], int32(number)}
	}
	switch {
	case leased:
		return labelled(TaskLabel, AttemptLabel)
	case isOSMOs(pod):
		return labelled(taskLabel, retryLabel)
	}
	return Attempt{TaskUUID: string(pod.UID)}
}

// HasEnded says whether the pod is in a final phase.
func HasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// HasFailed says whether one of the pod's containers has, other than a sidecar.
func HasFailed(pod *corev1.Pod) bool { return len(failuresOf(pod)) > 0 }

// IsBusy says whether one of the pod's containers runs, other than a sidecar.
func IsBusy(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
}

// AsksForGPU takes any claim of a device for one, as only the claim itself says what it is for.
func AsksForGPU(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.Containers, usesGPU) || slices.ContainsFunc(pod.Spec.InitContainers, usesGPU)
}

func usesGPU(c corev1.Container) bool {
	for _, list := range []corev1.ResourceList{c.Resources.Limits, c.Resources.Requests} {
		for name, amount := range list {
			if !amount.IsZero() && slices.ContainsFunc(gpuResources, func(prefix string) bool { return strings.HasPrefix(string(name), prefix) }) {
				return true
			}
		}
	}
	return len(c.Resources.Claims) > 0
}

// ObstacleTo says why there is no use in evicting a pod, or nothing if there is.
func ObstacleTo(pod *corev1.Pod) string {
	switch OwnerOf(pod).Kind {
	case "DaemonSet":
		return "its DaemonSet would only start it again, so it is not evicted"
	case "Node":
		return "it is a static pod, which cannot be evicted"
	}
	return ""
}
