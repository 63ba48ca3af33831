package replay

import (
	"strconv"
	"strings"
	"time"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/sender"
)

const gpuResource = "nvidia.com/gpu"

type taskStatus struct {
	name     string
	exitCode int32
	message  string
}

var (
	scheduling = taskStatus{"SCHEDULING", -1, ""}
	running    = taskStatus{"RUNNING", -1, ""}
	// outcomes maps the phase in which a pod was deleted to the end of its attempt.
	outcomes = map[string]taskStatus{
		"succeeded": {"COMPLETED", 0, ""},
		"failed":    {"FAILED", -1, "failed; the trace gives no cause"},
		"running":   {"COMPLETED", -1, "deleted while running; the trace gives no outcome"},
		"pending":   {"FAILED_CANCELED", -1, "deleted while pending"},
	}
)

func nodeReport(h *host) *message {
	body := &operatorpb.UpdateNodeBody{
		Hostname:    h.name,
		Available:   true,
		Conditions:  []string{"Ready"},
		LabelFields: map[string]string{"kubernetes.io/hostname": h.name},
	}
	if h.sized {
		body.AllocatableFields = quantities(h.cpuMilli, h.memoryMiB, h.gpus*wholeGPU)
	}
	if h.model != "" {
		body.LabelFields[gpuResource+".product"] = h.model
	}
	return &message{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: body}}
}

// removalReport deletes a node, with the fault as the reason why it is not ready.
func removalReport(h *host, fault faultType, now time.Time) *message {
	msg := nodeReport(h)
	body := msg.GetUpdateNode()
	body.Delete, body.Available, body.Conditions = true, false, nil
	body.ConditionDetails = []*operatorpb.NodeCondition{{
		Type: "Ready", Status: "False", Reason: fault.Class,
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
		"cpu":       milli(cpuMilli),
		"memory":    strconv.FormatInt(memoryMiB, 10) + "Mi",
		gpuResource: milli(gpuMilli),
	}
}

func milli(n int64) string {
	if n%1000 == 0 {
		return strconv.FormatInt(n/1000, 10)
	}
	return strconv.FormatInt(n, 10) + "m"
}
