package describe

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/report"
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

// A Picker says which pods are tasks.
type Picker struct {
	// Selector picks pods beside those with OSMO's labels. Nil picks none.
	Selector labels.Selector
	// Namespaces limits tasks of both kinds, unless it is empty.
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
	// Task is nil for most pods.
	Task *Task
}

// A Task is comparable: two are equal if they would be reported alike.
type Task struct {
	Attempt Attempt
	// Owner is the pod's own, which may not be the top one. It is zero if there is none.
	Owner unique.Handle[Owner]
	// Status is empty while the pod's phase is Unknown.
	Status string
	Bound  bool
	// GiveUpAt is when a stuck pod fails, unless it is zero.
	GiveUpAt time.Time
	packed   string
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

// An Owner is an object that made a pod, or made its maker.
type Owner struct {
	Namespace, Group, Kind, Name string
	UID                          types.UID
}

// OwnerOf is an object's controller, else its first owner, else zero.
func OwnerOf(object metav1.Object) Owner {
	owners := object.GetOwnerReferences()
	if len(owners) == 0 {
		return Owner{}
	}
	ref := cmp.Or(metav1.GetControllerOfNoCopy(object), &owners[0])
	group := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).Group
	return Owner{Namespace: object.GetNamespace(), Group: group, Kind: ref.Kind, Name: ref.Name, UID: ref.UID}
}

// TrimPod describes a pod.
func (p Picker) TrimPod(pod *corev1.Pod) Pod {
	trimmed, requests := Pod{UID: pod.UID}, requestsOf(pod)
	if p.picks(pod) || p.isLeased(pod) {
		trimmed.Task = p.task(pod, requests)
	}
	if pod.Spec.NodeName != "" && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		trimmed.Node, trimmed.Share = unique.Make(pod.Spec.NodeName), shareOf(requests, trimmed.Task != nil, p.isLeased(pod))
	}
	return trimmed
}

func (p Picker) picks(pod *corev1.Pod) bool {
	if len(p.Namespaces) > 0 && !slices.Contains(p.Namespaces, pod.Namespace) {
		return false
	}
	return isOSMOs(pod) || p.Selector != nil && p.Selector.Matches(labels.Set(pod.Labels))
}

func (p Picker) isLeased(pod *corev1.Pod) bool {
	return pod.Labels[TaskLabel] != "" && slices.Contains(p.JobNamespaces, pod.Namespace)
}

func isOSMOs(pod *corev1.Pod) bool {
	return pod.Labels[workflowLabel] != "" && pod.Labels[taskLabel] != ""
}

func (p Picker) task(pod *corev1.Pod, requests map[string]string) *Task {
	v := judge(pod)
	if status := pod.Annotations[StopStatusAnnotation]; p.isLeased(pod) && strings.HasPrefix(status, report.Failed) {
		v = ending(text(status), exitNone, pod.Annotations[StopReasonAnnotation])
	}
	task := &Task{Attempt: Attempt{TaskUUID: string(pod.UID)}, Status: v.status, GiveUpAt: v.giveUpAt, Bound: pod.Spec.NodeName != ""}
	body := &operatorpb.UpdatePodBody{
		Node: pod.Spec.NodeName, PodIp: pod.Status.PodIP, Message: text(v.message), ExitCode: v.exitCode,
		Namespace: pod.Namespace, PodName: pod.Name, Team: pod.Labels[p.TeamLabel], Requests: requests,
	}
	if len(pod.Spec.Containers) > 0 {
		body.Container = pod.Spec.Containers[0].Name
	}
	identify := func(workflowLabel, taskLabel, retryLabel string) {
		body.WorkflowUuid, task.Attempt.TaskUUID = pod.Labels[workflowLabel], pod.Labels[taskLabel]
		if retry, err := strconv.ParseInt(pod.Labels[retryLabel], 10, 32); err == nil {
			task.Attempt.RetryID = int32(retry)
		}
	}
	if p.isLeased(pod) {
		identify(JobLabel, TaskLabel, AttemptLabel)
		body.Team = text(pod.Annotations[QueueAnnotation])
	} else if isOSMOs(pod) {
		identify(workflowLabel, taskLabel, retryLabel)
	}
	if owner := OwnerOf(pod); owner.UID != "" {
		task.Owner = unique.Make(owner)
	}
	for _, c := range pod.Status.Conditions {
		body.Conditions = append(body.Conditions, &operatorpb.ConditionMessage{
			Type: text(string(c.Type)), Status: c.Status == corev1.ConditionTrue, Reason: text(c.Reason), Message: text(c.Message),
			Timestamp: timestamp(c.LastTransitionTime.Time),
		})
	}
	task.packed = pack(body)
	return task
}

// Finished says whether the status is an outcome.
func (t *Task) Finished() bool { return report.IsFinished(t.Status) }

// Report describes the task under its top owner, which is zero if it has none.
func (t *Task) Report(top Owner) *operatorpb.UpdatePodBody {
	body := unpack(t.packed, &operatorpb.UpdatePodBody{})
	body.TaskUuid, body.RetryId, body.Status = t.Attempt.TaskUUID, t.Attempt.RetryID, t.Status
	body.OwnerKind, body.OwnerName = text(top.Kind), text(top.Name)
	body.WorkflowUuid = cmp.Or(body.GetWorkflowUuid(), text(string(top.UID)), t.Attempt.TaskUUID)
	return body
}

// Lost is the task as ended by the cluster, for the reason given.
func (t *Task) Lost(reason string) *Task {
	body := unpack(t.packed, &operatorpb.UpdatePodBody{})
	body.ExitCode = exitBackendError
	if body.GetMessage() != "" {
		reason += ": " + body.GetMessage()
	}
	body.Message = reason
	return &Task{Attempt: t.Attempt, Owner: t.Owner, Status: report.FailedBackendError, Bound: t.Bound, packed: pack(body)}
}

// An Event is a Kubernetes Event about a pod.
type Event struct {
	Pod    types.UID
	packed string
}

// TrimEvent describes an event, as of the last time that it happened.
func TrimEvent(event *corev1.Event) Event {
	at := cmp.Or(timestamp(event.LastTimestamp.Time), timestamp(event.EventTime.Time), timestamp(event.CreationTimestamp.Time))
	if event.Series != nil {
		at = cmp.Or(timestamp(event.Series.LastObservedTime.Time), at)
	}
	return Event{event.InvolvedObject.UID, pack(&operatorpb.PodEventBody{
		PodName: text(event.InvolvedObject.Name), Reason: text(event.Reason), Message: text(event.Message), Timestamp: at,
	})}
}

// Report describes the event as one of an attempt's.
func (e Event) Report(attempt Attempt) *operatorpb.PodEventBody {
	body := unpack(e.packed, &operatorpb.PodEventBody{})
	body.Attempt = attempt.Ref()
	return body
}
