package describe

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/conditions"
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
	}
	for _, taint := range node.Spec.Taints {
		described := &operatorpb.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
		if taint.TimeAdded != nil {
			described.TimeAdded = timestamp(taint.TimeAdded.Time)
		}
		body.Taints = append(body.Taints, described)
		body.ScalingDown = body.ScalingDown || marksScaleDown(taint)
	}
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

// marksScaleDown leaves out DeletionCandidateOfClusterAutoscaler, which marks a node that may yet stay.
func marksScaleDown(taint corev1.Taint) bool {
	return taint.Key == "ToBeDeletedByClusterAutoscaler" ||
		taint.Key == "karpenter.sh/disrupted" ||
		taint.Key == "karpenter.sh/disruption" && taint.Value == "disrupting" // before Karpenter 1.0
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
