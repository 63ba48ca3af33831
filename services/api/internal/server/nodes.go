package server

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/paging"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/quantity"
	"example.com/muster/services/internal/record"
)

const selectNodes = `
	SELECT n.backend, n.hostname, n.present, n.available, n.conditions, n.labels, n.taints, n.allocatable, n.capacity,
		n.condition_details, n.provider_id, n.scaling_down, n.invalid_quantities, n.reported_at, n.removed_at,
		coalesce(n.removal_reason, ''), u.usage, u.non_workflow_usage, u.reported_at
	FROM nodestate.v1_nodes n
	LEFT JOIN LATERAL (
		SELECT * FROM usage.v1_node_usage u WHERE n.present AND (u.backend, u.hostname) = (n.backend, n.hostname) LIMIT 1
	) u ON true`

// ListNodes returns a page of nodes, each with its usage.
func (s *Server) ListNodes(ctx context.Context, req *musterv1.ListNodesRequest) (*musterv1.ListNodesResponse, error) {
	after, err := paging.Key(req.GetPageToken(), "nodes", 2)
	if err != nil {
		return nil, err
	}
	var f filter
	f.equal("n.backend", req.GetBackend())
	f.equal("n.hostname", req.GetHostname())
	if !req.GetIncludeRemoved() {
		f.add("n.present")
	}
	if after != nil {
		f.add("(n.backend, n.hostname) > (%s, %s)", after[0], after[1])
	}
	nodes, more, err := page(ctx, s.db, selectNodes+f.where()+" ORDER BY n.backend, n.hostname", f.args, req.GetPageSize(), scanNode)
	if err != nil {
		return nil, err
	}
	resp := &musterv1.ListNodesResponse{Nodes: nodes}
	if more {
		last := nodes[len(nodes)-1]
		resp.NextPageToken = paging.Token("nodes", last.GetBackend(), last.GetHostname())
	}
	return resp, nil
}

func scanNode(rows pgx.Rows) (*musterv1.Node, error) {
	var (
		n                          musterv1.Node
		reported, removed, usageAt time.Time
		reason                     string
	)
	err := rows.Scan(&n.Backend, &n.Hostname, &n.Exists, &n.Available, &n.Conditions, &n.Labels, &n.Taints, &n.Allocatable, &n.Capacity,
		&n.ConditionDetails, &n.ProviderId, &n.ScalingDown, &n.InvalidQuantities, database.TimeInto(&reported), database.TimeInto(&removed),
		&reason, &n.Usage, &n.NonWorkflowUsage, database.TimeInto(&usageAt))
	if err != nil {
		return nil, err
	}
	n.ReportedAt, n.UsageReportedAt = record.Timestamp(reported), record.Timestamp(usageAt)
	if !removed.IsZero() {
		n.Removal = &musterv1.Removal{Time: record.Timestamp(removed), Reason: reason}
	}
	if !usageAt.IsZero() {
		n.Free, n.Overcommitted = quantity.Free(n.GetAllocatable(), n.GetUsage())
		n.InvalidQuantities = append(n.InvalidQuantities, quantity.Invalid(n.GetUsage(), n.GetNonWorkflowUsage())...)
		slices.Sort(n.InvalidQuantities)
		n.InvalidQuantities = slices.Compact(n.InvalidQuantities)
	}
	return &n, nil
}
