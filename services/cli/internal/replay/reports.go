package replay

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
)

type taskStatus struct {
	name     string
	exitCode int32
	message  string
}

var (
	scheduling = taskStatus{report.Scheduling, -1, ""}
	running    = taskStatus{report.Running, -1, ""}
	// outcomes maps the phase in which a pod was deleted to the end of its attempt.
	outcomes = map[string]taskStatus{
		"succeeded": {report.Completed, 0, ""},
		"failed":    {report.Failed, -1, "failed; the trace gives no cause"},
		"running":   {report.Completed, -1, "deleted while running; the trace gives no outcome"},
		"pending":   {report.FailedCanceled, -1, "deleted while pending"},
	}
)

func nodeReport(h *host) *message {
	body := &operatorpb.UpdateNodeBody{
		Hostname:    h.name,
		Available:   true,
		Conditions:  []string{fleet.ReadyCondition},
		LabelFields: map[string]string{corev1.LabelHostname: h.name},
	}
	if h.sized {
		body.AllocatableFields = quantities(h.cpuMilli, h.memoryMiB, h.gpus*resources.WholeGPU)
	}
	if h.model != "" {
		body.LabelFields[resources.GPUModelLabel] = h.model
	}
	return &message{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: body}}
}

// removalReport deletes a node, with the fault as the reason why it is not ready.
func removalReport(h *host, fault faultType, now time.Time) *message {
	msg := nodeReport(h)
	body := msg.GetUpdateNode()
	body.Delete = true
	body.Available = false
	body.Conditions = nil
	body.ConditionDetails = []*operatorpb.NodeCondition{{
		Type:    fleet.ReadyCondition,
		Status:  string(corev1.ConditionFalse),
		Reason:  fault.Class,
		Message: strings.Trim(fault.Level+": "+fault.Desc, ": "),
		Since:   now.UTC().Format(time.RFC3339),
	}}
	return msg
}

func usageReport(h *host) *message {
	var gpuMilli int64
	for _, used := range h.gpuUsed {
		gpuMilli += used
	}
	return &message{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{
		Hostname:               h.name,
		UsageFields:            quantities(h.cpuUsed, h.memoryUsed, gpuMilli),
		NonWorkflowUsageFields: quantities(0, 0, 0),
	}}}
}

// podReport describes p, which has no node if h is nil.
func podReport(p *pod, h *host, status taskStatus) *message {
	body := &operatorpb.UpdatePodBody{
		WorkflowUuid: sender.DeriveUUID("workflow", p.id),
		TaskUuid:     p.id,
		PodName:      p.name,
		Status:       status.name,
		ExitCode:     status.exitCode,
		Message:      status.message,
		Requests:     quantities(p.cpuMilli, p.memoryMiB, p.gpus*p.gpuMilli),
	}
	if h != nil {
		body.Node = h.name
	}
	return &message{Body: &operatorpb.ListenerMessage_UpdatePod{UpdatePod: body}}
}

func quantities(cpuMilli, memoryMiB, gpuMilli int64) map[string]string {
	return map[string]string{
		resources.CPU:       milli(cpuMilli),
		resources.Memory:    strconv.FormatInt(memoryMiB, 10) + "Mi",
		resources.NvidiaGPU: milli(gpuMilli),
	}
}

func milli(n int64) string {
	if n%1000 == 0 {
		return strconv.FormatInt(n/1000, 10)
	}
	return strconv.FormatInt(n, 10) + "m"
}
