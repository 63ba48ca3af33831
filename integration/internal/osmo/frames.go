package osmo

import (
	"fmt"

	"example.com/muster/integration/internal/stack"
)

// Node reports one that is ready.
func Node(hostname, gpus string) Frame {
	return NewFrame("resource", Object{
		"hostname": hostname, "available": true, "conditions": []string{"Ready"}, "processed_fields": Object{},
		"allocatable_fields": Object{stack.GPU: gpus}, "label_fields": Object{}, "taints": []Object{},
	})
}

// Delete reports a node's deletion.
func Delete(hostname string) Frame { return NewFrame("delete_resource", Object{"resource": hostname}) }

// Usage reports the GPUs that a node's tasks request.
func Usage(hostname string, gpus int64) Frame {
	return NewFrame("resource_usage", Object{
		"hostname": hostname, "usage_fields": Object{stack.GPU: fmt.Sprint(gpus)}, "non_workflow_usage_fields": Object{stack.GPU: "0"},
	})
}

// Pod reports the first attempt at a task of the workflow wf.
func Pod(task, node, status string) Frame {
	return NewFrame("update_pod", Object{
		"workflow_uuid": "wf", "task_uuid": task, "retry_id": 0, "container": "main", "node": node, "pod_ip": nil, "message": "",
		"status": status, "exit_code": Object{"COMPLETED": 0, "FAILED": 1}[status], "backend": "ignored", "conditions": []Object{},
	})
}
