package kubeapi

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// CordonRights lists what the agent also needs to carry out cordons and drains.
func CordonRights() []Right {
	return []Right{{Verb: "patch", Resource: "nodes"}, {Verb: "create", Resource: "pods", Subresource: "eviction"}}
}

// SetUnschedulable also sets annotations, or removes those that are nil. It fails with a conflict
// unless the node is still at the given version.
func (c *Client) SetUnschedulable(
	ctx context.Context, node, version string, unschedulable bool, annotations map[string]*string,
) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": version, "annotations": annotations},
		"spec":     map[string]any{"unschedulable": unschedulable},
	})
	if err != nil {
		return err
	}
	return c.core.Patch(types.MergePatchType).Resource("nodes").Name(node).Body(patch).Timeout(callTimeout).Do(ctx).Error()
}

// PodsOn lists the pods that are bound to a node.
func (c *Client) PodsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.core.Get().Resource("pods").Param("fieldSelector", fields.OneTermEqualSelector("spec.nodeName", node).String()).
		Timeout(pageTimeout).Do(ctx).Into(&pods)
	return pods.Items, err
}

// Evict asks for this very pod to be evicted, which a disruption budget may refuse.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod) error {
	eviction, err := json.Marshal(map[string]any{
		"apiVersion":    "policy/v1",
		"kind":          "Eviction",
		"metadata":      map[string]string{"namespace": pod.Namespace, "name": pod.Name},
		"deleteOptions": metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	})
	if err != nil {
		return err
	}
	// The caller retries; the client's own retries would hold up every other node.
	return c.core.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(eviction).MaxRetries(0).Timeout(callTimeout).Do(ctx).Error()
}
