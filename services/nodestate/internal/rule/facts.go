package rule

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
)

// spotLabels are how the clouds and their autoscalers mark a spot or preemptible node.
var spotLabels = []entry{
	{"cloud.google.com/gke-spot", "true"},
	{"cloud.google.com/gke-preemptible", "true"},
	{"cloud.google.com/gke-provisioning", "spot"},
	{"cloud.google.com/gke-provisioning", "preemptible"},
	{"eks.amazonaws.com/capacityType", "spot"},
	{"karpenter.sh/capacity-type", "spot"},
	{"kubernetes.azure.com/scalesetpriority", "spot"},
	{"kubernetes.azure.com/priority", "spot"},
	{"node.kubernetes.io/lifecycle", "spot"},
}

// factsOf picks from a report's description what is kept of it for the reports and for episodes.
func factsOf(d Description) timeline.Facts {
	details := d.Details
	facts := timeline.Facts{
		Available: d.Available, Unready: d.Unready, BootID: details.BootID,
		// OSMO's operator sends only the taint.
		ScalingDown: details.ScalingDown || slices.ContainsFunc(details.Taints, fleet.MarksScaleDown),
		Model:       safetext.Shorten(details.Labels[resources.GPUModelLabel], report.MaxNameBytes),
		Cordoned:    details.tainted(fleet.CordonTaint),
	}
	facts.Closed = !d.Available && !facts.Cordoned && details.looksHealthy()
	allocatable, readable := resources.GPUsIn(details.Allocatable)
	facts.Allocatable, facts.Unreadable = allocatable, !readable
	facts.Capacity, _ = resources.GPUsIn(details.Capacity)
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
		slices.ContainsFunc(spotLabels, func(p entry) bool { return strings.EqualFold(d.Labels[p.key], p.value) })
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
