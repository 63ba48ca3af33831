package server

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/registry"
)

var nodeStates = []string{capacity.Available, capacity.Cordoned, capacity.Unavailable, capacity.Stale, "removed"}

var nodeList = list[*musterv1.Node]{
	name: "nodes", key: []string{"n.backend", "n.hostname"}, types: []string{"text", "text"}, scan: scanNode,
	columns: `n.backend, n.hostname, n.present, n.available, n.conditions, n.labels, n.taints, n.allocatable, n.capacity,
		n.condition_details, n.provider_id, n.scaling_down, n.invalid_quantities, n.reported_at, n.removed_at,
		coalesce(n.removal_reason, ''), u.usage, u.non_workflow_usage, u.reported_at,
		n.state, c.cordoned_at, coalesce(c.actor, ''), coalesce(c.reason, ''), coalesce(c.drain, false), coalesce(c.enforced, false),
		CASE WHEN c.drain THEN (
			SELECT json_agg(t ORDER BY namespace, pod_name, task_uuid) FROM (
				SELECT task_uuid, namespace, pod_name, reason FROM taskfailure.v1_tasks t
				WHERE (t.backend, t.node) = (n.backend, n.hostname) AND t.finished_at IS NULL) t
		) END, CASE WHEN c.drain THEN u.occupants END,
		ARRAY(SELECT pool || '/' || platform FROM nodestate.v1_node_pools p WHERE (p.backend, p.hostname) = (n.backend, n.hostname) ORDER BY pool, platform)`,
	from: `nodestate.v1_nodes n
	LEFT JOIN LATERAL (
		SELECT * FROM usage.v1_node_usage u WHERE n.present AND (u.backend, u.hostname) = (n.backend, n.hostname) LIMIT 1
	) u ON true
	LEFT JOIN nodestate.v1_cordons c ON (c.backend, c.hostname) = (n.backend, n.hostname)`,
}

// ListNodes returns a page of nodes, each with its usage.
func (s *Server) ListNodes(ctx context.Context, req *musterv1.ListNodesRequest) (*musterv1.ListNodesResponse, error) {
	f, _, err := s.selectNodes(ctx, req)
	if err != nil {
		return nil, err
	}
	f.equal("n.hostname", req.GetHostname())
	f.search(req.GetSearch(), "n.hostname")
	states := commaSeparated(req.GetState())
	for i, state := range states {
		if states[i] = strings.ToLower(state); !slices.Contains(nodeStates, states[i]) {
			return nil, status.Errorf(codes.InvalidArgument, "state %.64q is unknown; use %s", state, strings.Join(nodeStates, ", "))
		}
	}
	if len(states) > 0 {
		f.add("n.state = ANY (%s)", states)
	} else if !req.GetIncludeRemoved() {
		f.add("n.present")
	}
	nodes, next, err := nodeList.page(ctx, s.db, f, req)
	return &musterv1.ListNodesResponse{Nodes: nodes, NextPageToken: next}, err
}

func scanNode(scan scanFunc) (*musterv1.Node, error) {
	var (
		n         musterv1.Node
		removal   musterv1.Removal
		cordon    musterv1.Cordon
		places    []string
		tasks     []*musterv1.Task
		occupants []*operatorpb.Occupant
	)
	err := scan(&n.Backend, &n.Hostname, &n.Exists, &n.Available, &n.Conditions, &n.Labels, &n.Taints, &n.Allocatable, &n.Capacity,
		&n.ConditionDetails, &n.ProviderId, &n.ScalingDown, &n.InvalidQuantities, timestampInto(&n.ReportedAt), timestampInto(&removal.Time),
		&removal.Reason, &n.Usage, &n.NonWorkflowUsage, timestampInto(&n.UsageReportedAt), &n.State,
		timestampInto(&cordon.Time), &cordon.By, &cordon.Reason, &cordon.Drain, &n.CordonEnforced, &tasks, &occupants, &places)
	if err != nil {
		return nil, err
	}
	n.Stale, n.Pools = n.GetState() == capacity.Stale, poolPlatforms(places)
	if cordon.GetTime() != nil {
		n.Cordon = &cordon
	}
	if cordon.GetDrain() {
		waits := drainWaits(&n, tasks, occupants)
		n.DrainTasksLeft, n.DrainWaits = new(int32(len(waits))), waits[:min(len(waits), report.MaxOccupants)]
	}
	if !n.GetExists() {
		n.Removal = &removal
	}
	if n.GetUsageReportedAt() != nil {
		n.Free, n.Overcommitted = resources.Free(n.GetAllocatable(), n.GetUsage())
		n.InvalidQuantities = append(n.InvalidQuantities, resources.Invalid(n.GetUsage(), n.GetNonWorkflowUsage())...)
		slices.Sort(n.InvalidQuantities)
		n.InvalidQuantities = slices.Compact(n.InvalidQuantities)
	}
	return &n, nil
}

var nodeHistory = list[*musterv1.NodeEvent]{
	name: "node-history", key: []string{"changed_at", "revision"}, types: []string{"timestamptz", "bigint"}, descending: true,
	columns: `changed_at, kind, coalesce(removal_reason, reason, ''), coalesce(actor, ''), available, conditions, condition_details,
		allocatable, scaling_down`,
	from: "nodestate.v1_node_history",
	scan: func(scan scanFunc) (*musterv1.NodeEvent, error) {
		var e musterv1.NodeEvent
		return &e, scan(timestampInto(&e.Time), &e.Kind, &e.Reason, &e.By, &e.Available, &e.Conditions, &e.ConditionDetails,
			&e.Allocatable, &e.ScalingDown)
	},
}

// ListNodeHistory returns a page of a node's changes.
func (s *Server) ListNodeHistory(ctx context.Context, req *musterv1.ListNodeHistoryRequest) (*musterv1.ListNodeHistoryResponse, error) {
	var f filter
	f.add("(backend, hostname) = (%s, %s)", safetext.Clean(req.GetBackend()), safetext.Clean(req.GetHostname()))
	events, next, err := nodeHistory.page(ctx, s.db, f, req)
	return &musterv1.ListNodeHistoryResponse{Events: events, NextPageToken: next}, err
}

func (s *Server) CordonNode(ctx context.Context, req *musterv1.CordonNodeRequest) (*musterv1.CordonNodeResponse, error) {
	return forward(ctx, registry.NodeState, s.nodeState.CordonNode, req)
}

func (s *Server) UncordonNode(ctx context.Context, req *musterv1.UncordonNodeRequest) (*musterv1.UncordonNodeResponse, error) {
	return forward(ctx, registry.NodeState, s.nodeState.UncordonNode, req)
}
