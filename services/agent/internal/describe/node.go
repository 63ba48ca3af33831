package describe

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/conditions"
	"example.com/muster/services/internal/model/fleet"
)

// A Node is comparable: two are equal if they would be reported alike.
type Node struct {
	Name     string
	UID      types.UID
	cordoned bool
	packed   string
}

// TrimNode describes a node.
func TrimNode(node *corev1.Node) Node {
	body := &operatorpb.UpdateNodeBody{
		Hostname:          node.Name,
		LabelFields:       node.Labels,
		AllocatableFields: quantities(node.Status.Allocatable),
		CapacityFields:    quantities(node.Status.Capacity),
		ProviderId:        text(node.Spec.ProviderID),
		BootId:            text(node.Status.NodeInfo.BootID),
	}
	for _, taint := range node.Spec.Taints {
		described := &operatorpb.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
		if taint.TimeAdded != nil {
			described.TimeAdded = timestamp(taint.TimeAdded.Time)
		}
		body.Taints = append(body.Taints, described)
	}
	// A controller adds this taint a moment later. Meanwhile the node would only look unwell.
	if node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == fleet.CordonTaint }) {
		body.Taints = append(body.Taints, &operatorpb.Taint{Key: fleet.CordonTaint, Effect: string(corev1.TaintEffectNoSchedule)})
	}
	body.ScalingDown = slices.ContainsFunc(body.GetTaints(), fleet.MarksScaleDown)
	for _, c := range node.Status.Conditions {
		body.ConditionDetails = append(body.ConditionDetails, &operatorpb.NodeCondition{
			Type: text(string(c.Type)), Status: text(string(c.Status)), Reason: text(c.Reason), Message: text(c.Message),
			Since: timestamp(c.LastTransitionTime.Time),
		})
		if c.Status == corev1.ConditionTrue {
			body.Conditions = append(body.Conditions, text(string(c.Type)))
		}
	}
	return Node{Name: node.Name, UID: node.UID, cordoned: node.Spec.Unschedulable, packed: pack(body)}
}

// Report judges the node by a backend's rules. One that has never been Ready is not available.
func (n Node) Report(rules conditions.Rules) *operatorpb.UpdateNodeBody {
	body := unpack(n.packed, &operatorpb.UpdateNodeBody{})
	hasReady, accepted := false, true
	for _, c := range body.GetConditionDetails() {
		hasReady = hasReady || c.GetType() == string(corev1.NodeReady)
		accepted = accepted && rules.Accepts(c.GetType(), c.GetStatus())
	}
	body.Available = hasReady && accepted && !n.cordoned
	return body
}

// StageOf sums up what tells a planned departure from a fault. The order of its changes must not be lost.
func StageOf(node *operatorpb.UpdateNodeBody) string {
	return fmt.Sprint(slices.Contains(node.GetConditions(), string(corev1.NodeReady)), node.GetAvailable(), node.GetScalingDown(),
		slices.ContainsFunc(node.GetTaints(), func(t *operatorpb.Taint) bool { return t.GetKey() == fleet.CordonTaint }))
}
