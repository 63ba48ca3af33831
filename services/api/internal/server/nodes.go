package server

import (
	"context"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/quantity"
)

var nodeList = list[*musterv1.Node]{
	name: "nodes", key: []string{"n.backend", "n.hostname"}, types: []string{"text", "text"}, scan: scanNode,
	columns: `n.backend, n.hostname, n.present, n.available, n.conditions, n.labels, n.taints, n.allocatable, n.capacity,
		n.condition_details, n.provider_id, n.scaling_down, n.invalid_quantities, n.reported_at, n.removed_at,
		coalesce(n.removal_reason, ''), u.usage, u.non_workflow_usage, u.reported_at,
		n.present AND n.backend IN (SELECT name FROM nodestate.v1_backends WHERE NOT online)`,
	from: `nodestate.v1_nodes n
	LEFT JOIN LATERAL (
		SELECT * FROM usage.v1_node_usage u WHERE n.present AND (u.backend, u.hostname) = (n.backend, n.hostname) LIMIT 1
	) u ON true`,
}

// ListNodes returns a page of nodes, each with its usage.
func (s *Server) ListNodes(ctx context.Context, req *musterv1.ListNodesRequest) (*musterv1.ListNodesResponse, error) {
	var f filter
	f.equal("n.backend", req.GetBackend())
	f.equal("n.hostname", req.GetHostname())
	if !req.GetIncludeRemoved() {
		f.add("n.present")
	}
	nodes, next, err := nodeList.page(ctx, s.db, f, req)
	return &musterv1.ListNodesResponse{Nodes: nodes, NextPageToken: next}, err
}

func scanNode(scan scanFunc) (*musterv1.Node, error) {
	var (
		n       musterv1.Node
		removal musterv1.Removal
	)
	err := scan(&n.Backend, &n.Hostname, &n.Exists, &n.Available, &n.Conditions, &n.Labels, &n.Taints, &n.Allocatable, &n.Capacity,
		&n.ConditionDetails, &n.ProviderId, &n.ScalingDown, &n.InvalidQuantities, timestampInto(&n.ReportedAt), timestampInto(&removal.Time),
		&removal.Reason, &n.Usage, &n.NonWorkflowUsage, timestampInto(&n.UsageReportedAt), &n.Stale)
	if err != nil {
		return nil, err
	}
	if !n.GetExists() {
		n.Removal = &removal
	}
	if n.GetUsageReportedAt() != nil {
		n.Free, n.Overcommitted = quantity.Free(n.GetAllocatable(), n.GetUsage())
		n.InvalidQuantities = append(n.InvalidQuantities, quantity.Invalid(n.GetUsage(), n.GetNonWorkflowUsage())...)
		slices.Sort(n.InvalidQuantities)
		n.InvalidQuantities = slices.Compact(n.InvalidQuantities)
	}
	return &n, nil
}
