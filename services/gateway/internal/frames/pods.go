package frames

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
)

type updatePod struct {
	Workflow   string      `json:"workflow_uuid"`
	Task       string      `json:"task_uuid"`
	RetryID    int32       `json:"retry_id"`
	Container  string      `json:"container"`
	Node       string      `json:"node"`
	PodIP      string      `json:"pod_ip"`
	Message    string      `json:"message"`
	Status     string      `json:"status"`
	ExitCode   *int32      `json:"exit_code"`
	Conditions []condition `json:"conditions"`
}

type condition struct {
	Type corev1.PodConditionType `json:"type"`
	// Status is Kubernetes' word for it, or in OSMO 6.0 a boolean.
	Status    any    `json:"status"`
	Reason    string `json:"reason"`
	Message   string `json:"message"`
	Timestamp string `json:"timestamp"`
}

func (c condition) isTrue() bool { return c.Status == string(corev1.ConditionTrue) || c.Status == true }

func (b updatePod) message() (*message, error) {
	const noExitCode = int32(-1)
	pod := &operatorpb.UpdatePodBody{
		WorkflowUuid: b.Workflow,
		TaskUuid:     b.Task,
		RetryId:      b.RetryID,
		Container:    b.Container,
		Node:         b.Node,
		PodIp:        b.PodIP,
		Message:      b.Message,
		Status:       b.Status,
		ExitCode:     *cmp.Or(b.ExitCode, new(noExitCode)),
		Reason:       b.reason(),
		PlacedAt:     b.condition(corev1.PodScheduled, true).Timestamp,
		Conditions: xslices.Map(b.Conditions, func(c condition) *operatorpb.ConditionMessage {
			return &operatorpb.ConditionMessage{
				Type: string(c.Type), Status: c.isTrue(), Reason: c.Reason, Message: c.Message, Timestamp: c.Timestamp,
			}
		}),
	}
	pod.StartedAt, pod.FinishedAt = b.ownTimes()
	return &message{Body: &operatorpb.ListenerMessage_UpdatePod{UpdatePod: pod}}, nil
}

// condition returns the zero value if the pod has no such condition.
func (b updatePod) condition(kind corev1.PodConditionType, isTrue bool) condition {
	for _, c := range b.Conditions {
		if c.Type == kind && c.isTrue() == isTrue {
			return c
		}
	}
	return condition{}
}

// reason tells apart the causes to which the listener gives one status.
func (b updatePod) reason() string {
	disruption := b.condition(corev1.DisruptionTarget, true)
	switch {
	case b.Status == report.FailedBackendError && disruption.Type != "":
		return report.DisruptionReason(disruption.Reason, disruption.Message)
	case b.Status == report.FailedEvicted && strings.HasPrefix(b.Message, "Failure reason:"):
		// After a real eviction, the kubelet's words come before the containers' exit codes.
		return report.OOMKilled
	case strings.Contains(b.Message, " error message: Pod was rejected"):
		return report.Refused
	case strings.Contains(b.Message, " error message: Pod was active on the node longer"):
		return report.DeadlineExceeded
	}
	return ""
}

// ownTimes reads from the conditions when the pod started and finished. Its receipt would be wrong for a pod
// that ran before the listener started, or whose report has waited through an outage.
func (b updatePod) ownTimes() (started, finished string) {
	initialized := b.condition(corev1.PodInitialized, true).Timestamp
	if b.Status == report.Running {
		return cmp.Or(b.condition(corev1.ContainersReady, true).Timestamp, initialized), ""
	}
	unready := b.condition(corev1.ContainersReady, false).Timestamp
	began, hasBegun := report.ParseTime(initialized)
	ended, _ := report.ParseTime(unready)
	// Containers that were never ready have been unready from the start, which says nothing of their end.
	if report.IsFinished(b.Status) && hasBegun && ended.After(began) {
		return initialized, unready
	}
	return "", ""
}
