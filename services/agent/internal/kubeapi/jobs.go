package kubeapi

import (
	"context"
	"encoding/json"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ExecutorRights lists what the agent also needs to run jobs in a namespace.
func ExecutorRights(namespace string) (rights []Right) {
	for _, verb := range []string{"create", "patch", "delete"} {
		rights = append(rights, Right{Namespace: namespace, Verb: verb, Resource: "pods"})
	}
	return append(rights, Right{Namespace: namespace, Verb: "get", Resource: "pods", Subresource: "log"})
}

// NodeLabels reads one node's labels.
func (c *Client) NodeLabels(ctx context.Context, name string) (map[string]string, error) {
	var node corev1.Node
	err := c.jobs.Get().Resource("nodes").Name(name).Timeout(callTimeout).Do(ctx).Into(&node)
	return node.Labels, err
}

// CreatePod creates a pod in its namespace.
func (c *Client) CreatePod(ctx context.Context, pod *corev1.Pod) error {
	return c.jobs.Post().Namespace(pod.Namespace).Resource("pods").Body(pod).Timeout(pageTimeout).Do(ctx).Error()
}

// CheckPod fails with NotFound if there is no such pod.
func (c *Client) CheckPod(ctx context.Context, namespace, name string) error {
	return c.jobs.Get().Namespace(namespace).Resource("pods").Name(name).Timeout(callTimeout).Do(ctx).Error()
}

// AnnotatePod sets annotations.
func (c *Client) AnnotatePod(ctx context.Context, namespace, name string, annotations map[string]string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	if err != nil {
		return err
	}
	return c.patchPod(ctx, namespace, name, patch)
}

// ExpirePod has its kubelet stop a pod, which unlike a deletion leaves the pod and its log.
func (c *Client) ExpirePod(ctx context.Context, namespace, name string) error {
	return c.patchPod(ctx, namespace, name, []byte(`{"spec": {"activeDeadlineSeconds": 1}}`))
}

func (c *Client) patchPod(ctx context.Context, namespace, name string, patch []byte) error {
	return c.jobs.Patch(types.MergePatchType).Namespace(namespace).Resource("pods").Name(name).
		Body(patch).Timeout(callTimeout).Do(ctx).Error()
}

// DeletePod gives the pod its own grace period.
func (c *Client) DeletePod(ctx context.Context, namespace, name string) error {
	return c.jobs.Delete().Namespace(namespace).Resource("pods").Name(name).Timeout(callTimeout).Do(ctx).Error()
}

// PodLog returns the start of what the kubelet still has of a container's output.
func (c *Client) PodLog(ctx context.Context, namespace, name, container string, bytes int64) ([]byte, error) {
	result := c.jobs.Get().Namespace(namespace).Resource("pods").Name(name).SubResource("log").
		Param("container", container).Param("limitBytes", strconv.FormatInt(bytes, 10)).Do(ctx)
	log, _ := result.Raw() // Error says the same, in the server's words.
	return log, result.Error()
}
