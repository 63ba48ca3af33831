package rule

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/storage/record"
)

// spotLabels are how the clouds and their autoscalers mark a spot or preemptible node.
var spotLabels = []record.Pair{
	{Key: "cloud.google.com/gke-spot", Value: "true"},
	{Key: "cloud.google.com/gke-preemptible", Value: "true"},
	{Key: "cloud.google.com/gke-provisioning", Value: "spot"},
	{Key: "cloud.google.com/gke-provisioning", Value: "preemptible"},
	{Key: "eks.amazonaws.com/capacityType", Value: "spot"},
	{Key: "karpenter.sh/capacity-type", Value: "spot"},
	{Key: "kubernetes.azure.com/scalesetpriority", Value: "spot"},
	{Key: "kubernetes.azure.com/priority", Value: "spot"},
	{Key: "node.kubernetes.io/lifecycle", Value: "spot"},
}

// factsOf picks from a report's description what is kept of it for the reports and for episodes.
func factsOf(d Description) timeline.Facts {
	details := d.Details
	facts := timeline.Facts{
		Available: d.Available, Unready: d.Unready, BootID: details.BootID,
		// OSMO's operator sends only the taint.
		ScalingDown: details.ScalingDown || slices.ContainsFunc(details.Taints, report.MarksScaleDown),
		Model:       record.Shorten(details.Labels.Get("nvidia.com/gpu.product"), report.MaxNameBytes),
		Cordoned:    details.tainted(report.CordonTaint),
	}
	facts.Closed = !d.Available && !facts.Cordoned && details.looksHealthy()
	allocatable, readable := timeline.GPUsIn(details.Allocatable)
	facts.Allocatable, facts.Unreadable = allocatable, !readable
	facts.Capacity, _ = timeline.GPUsIn(details.Capacity)
	for name, amount := range details.Allocatable {
		facts.Sliced = facts.Sliced || (strings.HasPrefix(name, "nvidia.com/mig-") && amount != "0")
	}
	for _, condition := range timeline.Pressures {
		if slices.Contains(details.Conditions, condition) {
			facts.Pressures = strings.TrimPrefix(facts.Pressures+","+condition, ",")
		}
	}
	if details.isSpot() {
		// Karpenter answers a notice with its usual taint, which it also gives a node that has broken.
		facts.Reclaimed = details.hasNotice() || (!d.Unready && details.tainted("karpenter.sh/disrupted", "karpenter.sh/disruption"))
		facts.ShuttingDown = details.tainted("node.cloudprovider.kubernetes.io/shutdown") || details.says("Ready", "False", "node is shutting down")
	}
	return facts
}

// looksHealthy is for a node that is Ready, and has no condition but its kubelet's that a rule could object to.
func (d *Details) looksHealthy() bool {
	return slices.Equal(d.Conditions, []string{"Ready"}) && !slices.ContainsFunc(d.ConditionDetails, func(c *operatorpb.NodeCondition) bool {
		return c.GetType() != "Ready" && c.GetType() != "NetworkUnavailable" && !slices.Contains(timeline.Pressures, c.GetType())
	})
}

// isSpot also goes by the one taint that only a spot node gets, as self-managed nodes have no label.
func (d *Details) isSpot() bool {
	return d.tainted("aws-node-termination-handler/spot-itn") ||
		slices.ContainsFunc(spotLabels, func(p record.Pair) bool { return strings.EqualFold(d.Labels.Get(p.Key), p.Value) })
}

func (d *Details) hasNotice() bool {
	return d.says("VMEventScheduled", "True", "Preempt") || d.tainted("cloud.google.com/impending-node-termination",
		"aws-node-termination-handler/spot-itn", "aws-node-termination-handler/rebalance-recommendation")
}

func (d *Details) tainted(keys ...string) bool {
	return slices.ContainsFunc(d.Taints, func(t *operatorpb.Taint) bool { return slices.Contains(keys, t.GetKey()) })
}

func (d *Details) says(condition, status, phrase string) bool {
	return slices.ContainsFunc(d.ConditionDetails, func(c *operatorpb.NodeCondition) bool {
		return c.GetType() == condition && c.GetStatus() == status && strings.Contains(c.GetMessage(), phrase)
	})
}

func digestOf(facts timeline.Facts) int64 {
	encoded, _ := json.Marshal(&facts) // Plain fields always encode.
	sum := sha256.Sum256(encoded)
	return int64(binary.BigEndian.Uint64(sum[:]))
}
