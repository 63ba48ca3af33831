package report

import operatorpb "example.com/muster/proto/operator"

// CordonTaint is on a node that is cordoned in Kubernetes.
const CordonTaint = "node.kubernetes.io/unschedulable"

// MaxOccupants is the most pods that one usage report names: as many as a large node runs.
const MaxOccupants = 250

// MarksScaleDown leaves out DeletionCandidateOfClusterAutoscaler, which marks a node that may yet stay.
func MarksScaleDown(taint *operatorpb.Taint) bool {
	return taint.GetKey() == "ToBeDeletedByClusterAutoscaler" ||
		taint.GetKey() == "karpenter.sh/disrupted" ||
		taint.GetKey() == "karpenter.sh/disruption" && taint.GetValue() == "disrupting" // before Karpenter 1.0
}
