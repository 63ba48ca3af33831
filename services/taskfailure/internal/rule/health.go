package rule

import (
	"slices"
	"strings"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
)

// Troubles that are not a condition's name.
const (
	NotReady = "NotReady"
	// Joining is a node that has not yet been seen ready, which is how every node starts.
	Joining = "Joining"
)

var pressures = []string{"DiskPressure", "MemoryPressure", "PIDPressure"}

// Health is what has been wrong with a node, and since when. It is zero for one that never had trouble.
type Health struct {
	Since    time.Time
	Troubles []string
}

// After returns the node's health after a change, and whether that differs. A repeat of an earlier
// change makes no difference.
func (h Health) After(change *musterv1.NodeChange) (Health, bool) {
	node := change.GetNode()
	at, troubles := node.GetRemoval().GetTime(), []string{}
	if node.GetExists() {
		at, troubles = node.GetReportedAt(), h.troublesIn(change)
	}
	unknown := !at.IsValid() || (change.GetAbridged() && node.GetExists())
	if unknown || at.AsTime().Before(h.Since) || slices.Equal(troubles, h.Troubles) {
		return h, false
	}
	return Health{Since: at.AsTime().Truncate(time.Microsecond), Troubles: troubles}, true
}

func (h Health) troublesIn(change *musterv1.NodeChange) []string {
	node := change.GetNode()
	troubles := slices.DeleteFunc(slices.Clone(pressures), func(p string) bool { return !slices.Contains(node.GetConditions(), p) })
	switch {
	case node.GetAvailable() || slices.Contains(node.GetConditions(), "Ready"):
	case slices.Contains(h.Troubles, NotReady):
		troubles = append(troubles, NotReady)
	case slices.Contains(h.Troubles, Joining) || change.GetKind() == "added" || change.GetKind() == Snapshot:
		troubles = append(troubles, Joining)
	case !ScalingDown(node):
		troubles = append(troubles, NotReady)
	}
	return troubles
}

// ScalingDown says whether an autoscaler is taking the node. OSMO's operator sends only the taint.
func ScalingDown(node *musterv1.NodeState) bool {
	return node.GetScalingDown() || slices.ContainsFunc(node.GetTaints(), func(t *operatorpb.Taint) bool {
		return t.GetKey() == "ToBeDeletedByClusterAutoscaler" || strings.HasPrefix(t.GetKey(), "karpenter.sh/disrupt")
	})
}
