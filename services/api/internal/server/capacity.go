package server

import (
	"cmp"
	"context"
	"iter"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/api/internal/mirror"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/model/fielderr"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/topology"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
)

// GetCapacity sums the selected nodes.
func (s *Server) GetCapacity(ctx context.Context, req *musterv1.GetCapacityRequest) (*musterv1.GetCapacityResponse, error) {
	grouping, err := capacity.GroupBy(query.CommaSeparated(req.GetGroupBy()))
	if err != nil {
		return nil, service.Invalid(err)
	}
	grouping.OnlyPool = req.GetPool()
	grouping.OnlyPlatform = req.GetPlatform()
	selected, err := s.selectNodes(ctx, req)
	if err != nil {
		return nil, err
	}
	nodes, err := s.readNodes(ctx, selected, grouping.Labels)
	if err != nil {
		return nil, err
	}
	return capacity.Sum(nodes, grouping), nil
}

// GetNodeMap lays out the selected nodes.
func (s *Server) GetNodeMap(ctx context.Context, req *musterv1.GetNodeMapRequest) (*musterv1.GetNodeMapResponse, error) {
	selected, err := s.selectNodes(ctx, &musterv1.GetCapacityRequest{
		Backend: req.GetBackend(), Pool: req.GetPool(), GpuModel: req.GetGpuModel(), Selector: req.GetSelector(),
	})
	if err != nil {
		return nil, err
	}
	nodes, err := s.readNodes(ctx, selected, nil)
	if err != nil {
		return nil, err
	}
	return &musterv1.GetNodeMapResponse{Backends: capacity.Map(nodes)}, nil
}

// Fit counts the tasks of one shape that the selected nodes have room for, or says where a gang of them fits.
func (s *Server) Fit(ctx context.Context, req *musterv1.FitRequest) (*musterv1.FitResponse, error) {
	shape, err := capacity.ParseShape(req.GetRequests())
	if err != nil {
		return nil, service.Invalid(err)
	}
	if err := checkFit(req); err != nil {
		return nil, service.Invalid(err)
	}
	selected, err := s.selectNodes(ctx, req)
	if err != nil {
		return nil, err
	}
	isGang := req.GetReplicas() > 1
	var labels []string
	if isGang {
		labels = slices.Clone(topology.WellKnown)
	}
	if req.GetLabel() != "" && !slices.Contains(labels, req.GetLabel()) {
		labels = append(labels, req.GetLabel())
	}
	nodes, err := s.readNodes(ctx, selected, labels)
	if err != nil {
		return nil, err
	}
	shares, flagged, err := s.readHindrances(ctx, shape.NeedsGPUs(), isGang)
	if err != nil {
		return nil, query.Error(err)
	}
	tolerations := selected.tolerations()
	candidates := func(yield func(*capacity.Node) bool) {
		for n := range nodes {
			n.Taint = taintAgainst(n, tolerations, req.GetTolerations())
			n.Shares = shares[n.NodeKey]
			n.Flagged = flagged[n.NodeKey]
			if !yield(n) {
				return
			}
		}
	}
	if isGang {
		return shape.FitGang(candidates, req.GetLabel(), int(req.GetReplicas())), nil
	}
	return shape.Fit(candidates, req.GetLabel()), nil
}

func checkFit(req *musterv1.FitRequest) error {
	if req.GetReplicas() < 0 || req.GetReplicas() > jobs.MaxReplicas {
		return fielderr.New("replicas", "must be from 1 to %d", jobs.MaxReplicas)
	}
	return cmp.Or(
		pool.CheckTolerations("tolerations", req.GetTolerations()),
		jobs.Optional(req.GetLabel(), fielderr.Wrap("label", topology.CheckLabel(req.GetLabel()))))
}

// readHindrances reads what the scheduler and task-failure know that bears on a fit.
func (s *Server) readHindrances(
	ctx context.Context, withShares, withFlags bool,
) (shares map[fleet.NodeKey][]capacity.Share, flagged map[fleet.NodeKey]bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, query.Timeout)
	defer cancel()
	if withShares {
		shares, err = readShares(ctx, s.db)
	}
	if err != nil || !withFlags {
		return shares, nil, err
	}
	keys, err := database.Structs[fleet.NodeKey](ctx, s.db, `SELECT backend, hostname FROM taskfailure.v1_flagged_nodes`)
	flagged = map[fleet.NodeKey]bool{}
	for _, key := range keys {
		flagged[key] = true
	}
	return shares, flagged, err
}

type platformName struct{ pool, platform string }

// platformTolerations has those of each platform that was asked for.
type platformTolerations map[platformName][]*musterv1.Toleration

func (s *selection) tolerations() platformTolerations {
	all := platformTolerations{}
	for _, p := range s.platforms {
		all[platformName{p.pool, p.GetName()}] = p.GetTolerations()
	}
	return all
}

func (t platformTolerations) of(p *musterv1.PoolPlatform) (_ []*musterv1.Toleration, askedFor bool) {
	tolerations, askedFor := t[platformName{p.GetPool(), p.GetPlatform()}]
	return tolerations, askedFor
}

// taintAgainst names a taint that keeps a task off a node, or is empty. In a pool, a task also has the tolerations
// of its platform, so the node must refuse it under each of the platforms that the node is in.
func taintAgainst(n *capacity.Node, platforms platformTolerations, own []*musterv1.Toleration) (name string) {
	if len(platforms) == 0 {
		if taint := pool.Untolerated(n.Taints, own); taint != nil {
			return pool.FormatTaint(taint)
		}
		return ""
	}
	for _, p := range n.Pools {
		inherited, askedFor := platforms.of(p)
		if !askedFor {
			continue
		}
		taint := pool.Untolerated(n.Taints, inherited, own)
		if taint == nil {
			return ""
		}
		if other := pool.FormatTaint(taint); name == "" || other < name {
			name = other
		}
	}
	return name
}

// keepNodesWithGPUs narrows f to the selected nodes that add to a figure of musterv1.GPUStates.
func (s *Server) keepNodesWithGPUs(ctx context.Context, f *query.Filter, selected *selection, figure string) error {
	hasGPUs, err := capacity.HasGPUs(figure)
	if err != nil {
		return service.Invalid(err)
	}
	nodes, err := s.readNodes(ctx, selected, nil)
	if err != nil {
		return err
	}
	var backends, hostnames []string
	for n := range nodes {
		if hasGPUs(n) {
			backends = append(backends, n.Backend)
			hostnames = append(hostnames, n.Hostname)
		}
	}
	f.Add("n.present AND (n.backend, n.hostname) IN (SELECT * FROM unnest(%s::text[], %s::text[]))", backends, hostnames)
	return nil
}

// readNodes returns the selected nodes that exist, with the labels that have these keys. The sums are left
// to Go, since PostgreSQL cannot read Kubernetes' quantities.
func (s *Server) readNodes(ctx context.Context, selected *selection, labels []string) (iter.Seq[*capacity.Node], error) {
	// Pools are left out of this, so that questions about any of them share one read.
	nodes, err := s.fleet.Nodes(ctx, mirror.Selection{Backend: selected.backend, Filter: selected.byLabels, Labels: labels})
	if err != nil || (len(selected.platforms) == 0 && !selected.inNoPool) {
		return nodes, query.Error(err)
	}
	platforms := selected.tolerations()
	isAskedFor := func(p *musterv1.PoolPlatform) bool {
		_, askedFor := platforms.of(p)
		return askedFor
	}
	return func(yield func(*capacity.Node) bool) {
		for n := range nodes {
			isSelected := slices.ContainsFunc(n.Pools, isAskedFor) || (selected.inNoPool && len(n.Pools) == 0)
			if isSelected && !yield(n) {
				return
			}
		}
	}, nil
}
