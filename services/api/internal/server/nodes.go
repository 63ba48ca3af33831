package server

import (
	"context"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// nodeList lacks its Item, which depends on the caller.
var nodeList = query.List[nodeRow, *musterv1.Node]{
	Name: "nodes",
	From: `nodestate.v1_nodes n
		LEFT JOIN LATERAL (
			SELECT * FROM usage.v1_node_usage u WHERE n.present AND (u.backend, u.hostname) = (n.backend, n.hostname) LIMIT 1
		) u ON true
		LEFT JOIN nodestate.v1_cordons c ON (c.backend, c.hostname) = (n.backend, n.hostname)`,
	Key:     []query.KeyColumn{query.Text("n.backend"), query.Text("n.hostname")},
	Columns: (*nodeRow).columns,
}

type nodeRow struct {
	node    musterv1.Node
	removal musterv1.Removal
	cordon  musterv1.Cordon
	pools   []string
	// kubernetesCordon counts only if the node has the taint.
	kubernetesCordon musterv1.KubernetesCordon
	// These two are read only while the node is being drained.
	tasks     []*musterv1.Task
	occupants []*operatorpb.Occupant
}

const (
	tasksIfDraining = `CASE WHEN c.drain THEN (
		SELECT json_agg(t ORDER BY namespace, pod_name, task_uuid) FROM (
			SELECT task_uuid, namespace, pod_name, team, reason FROM taskfailure.v1_tasks t
			WHERE (t.backend, t.node) = (n.backend, n.hostname) AND t.finished_at IS NULL) t
		) END`
	occupantsIfDraining = `CASE WHEN c.drain THEN u.occupants END`
	// A cordon in Muster outlasts a node's removal, but one in Kubernetes goes with the node.
	nodeIsCordoned = `(n.cordoned OR (n.present AND n.taints @> '[{"key": "` + fleet.CordonTaint + `"}]'))`
	poolsOfNode    = `ARRAY(
		SELECT pool || '/' || platform FROM nodestate.v1_node_pools p
		WHERE (p.backend, p.hostname) = (n.backend, n.hostname) ORDER BY pool, platform)`
)

func (r *nodeRow) columns() database.Columns {
	n := &r.node
	return database.Columns{
		"n.backend":                      &n.Backend,
		"n.hostname":                     &n.Hostname,
		"n.state":                        &n.State,
		"n.present":                      &n.Exists,
		"n.available":                    &n.Available,
		"n.conditions":                   &n.Conditions,
		"n.labels":                       &n.Labels,
		"n.taints":                       &n.Taints,
		"n.allocatable":                  &n.Allocatable,
		"n.capacity":                     &n.Capacity,
		"n.condition_details":            &n.ConditionDetails,
		"n.provider_id":                  &n.ProviderId,
		"n.scaling_down":                 &n.ScalingDown,
		"n.invalid_quantities":           &n.InvalidQuantities,
		"n.reported_at":                  database.TimestampInto(&n.ReportedAt),
		"n.removed_at":                   database.TimestampInto(&r.removal.Time),
		"coalesce(n.removal_reason, '')": &r.removal.Reason,
		"u.usage":                        &n.Usage,
		"u.non_workflow_usage":           &n.NonWorkflowUsage,
		"u.reported_at":                  database.TimestampInto(&n.UsageReportedAt),
		"c.cordoned_at":                  database.TimestampInto(&r.cordon.Time),
		"coalesce(c.actor, '')":          &r.cordon.By,
		"coalesce(c.reason, '')":         &r.cordon.Reason,
		"coalesce(c.drain, false)":       &r.cordon.Drain,
		"coalesce(c.enforced, false)":    &n.CordonEnforced,
		tasksIfDraining:                  &r.tasks,
		occupantsIfDraining:              &r.occupants,
		nodeIsCordoned:                   &n.Cordoned,
		poolsOfNode:                      &r.pools,

		"coalesce(n.kubernetes_cordoned_by, '')":   &r.kubernetesCordon.By,
		"coalesce(n.kubernetes_cordon_reason, '')": &r.kubernetesCordon.Reason,
	}
}

func (r *nodeRow) item(caller auth.Caller) *musterv1.Node {
	n := &r.node
	n.Stale = fleet.NodeState(n.GetState()) == fleet.NodeStale
	n.Pools = capacity.PoolPlatforms(r.pools)
	n.Gpus = gpuCounts(n)
	if r.cordon.GetTime() != nil {
		n.Cordon = &r.cordon
	}
	if fleet.HasCordonTaint(n.GetTaints()) {
		n.KubernetesCordon = &r.kubernetesCordon
	}
	if r.cordon.GetDrain() {
		waits := drainWaits(n, r.tasks, r.occupants)
		n.DrainTasksLeft = new(int32(len(waits)))
		if caller.IsLimited() {
			waits = ownWaits(caller, waits, r.tasks)
		}
		n.DrainWaits = waits[:min(len(waits), report.MaxOccupants)]
	}
	if !n.GetExists() {
		n.Removal = &r.removal
	}
	if n.GetUsageReportedAt() != nil {
		n.Free, n.Overcommitted = resources.Free(n.GetAllocatable(), n.GetUsage())
		n.InvalidQuantities = append(n.InvalidQuantities, resources.Invalid(n.GetUsage(), n.GetNonWorkflowUsage())...)
		slices.Sort(n.InvalidQuantities)
		n.InvalidQuantities = slices.Compact(n.InvalidQuantities)
	}
	return n
}

// ListNodes returns a page of nodes, each with its usage.
func (s *Server) ListNodes(ctx context.Context, req *musterv1.ListNodesRequest) (*musterv1.ListNodesResponse, error) {
	selected, err := s.selectNodes(ctx, req)
	if err != nil {
		return nil, err
	}
	f := selected.filter()
	f.Equal("n.hostname", req.GetHostname())
	f.Search(req.GetSearch(), query.NodeName(req.GetSearch(), "n.backend", "n.hostname"))
	states, err := query.ParseStates(req.GetState(), fleet.NodeStates)
	if err != nil {
		return nil, err
	}
	if len(states) > 0 {
		f.Add("n.state = ANY (%s)", states)
	} else if !req.GetIncludeRemoved() {
		f.Add("n.present")
	}
	if req.GetCordoned() {
		f.Add(nodeIsCordoned)
	}
	if req.GetGpus() != "" {
		if err := s.keepNodesWithGPUs(ctx, f, selected, req.GetGpus()); err != nil {
			return nil, err
		}
	}
	caller := auth.CallerOf(ctx)
	list := nodeList
	list.Item = func(r *nodeRow) (*musterv1.Node, error) { return r.item(caller), nil }
	page, err := list.PageWithPosition(ctx, s.db, f, req)
	if err != nil {
		return nil, err
	}
	return &musterv1.ListNodesResponse{Nodes: page.Items, NextPageToken: page.Next, Position: page.Position}, nil
}

func (s *Server) CordonNode(ctx context.Context, req *musterv1.CordonNodeRequest) (*musterv1.CordonNodeResponse, error) {
	return forward(ctx, registry.NodeState, s.nodeState.CordonNode, req)
}

func (s *Server) UncordonNode(ctx context.Context, req *musterv1.UncordonNodeRequest) (*musterv1.UncordonNodeResponse, error) {
	return forward(ctx, registry.NodeState, s.nodeState.UncordonNode, req)
}
