package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
)

// GetCapacity sums the selected nodes.
func (s *Server) GetCapacity(ctx context.Context, req *musterv1.GetCapacityRequest) (*musterv1.GetCapacityResponse, error) {
	grouping, err := capacity.GroupBy(commaSeparated(req.GetGroupBy()))
	if err != nil {
		return nil, service.Invalid(err)
	}
	grouping.OnlyPool, grouping.OnlyPlatform = req.GetPool(), req.GetPlatform()
	f, _, err := s.selectNodes(ctx, req)
	if err != nil {
		return nil, err
	}
	nodes, err := s.capacityOf(ctx, f, "false")
	return capacity.Sum(nodes, grouping), err
}

// GetNodeMap lays out the selected nodes.
func (s *Server) GetNodeMap(ctx context.Context, req *musterv1.GetNodeMapRequest) (*musterv1.GetNodeMapResponse, error) {
	f, _, err := s.selectNodes(ctx, &musterv1.GetCapacityRequest{Backend: req.GetBackend(), Pool: req.GetPool(), Selector: req.GetSelector()})
	if err != nil {
		return nil, err
	}
	nodes, err := s.capacityOf(ctx, f, "false")
	return &musterv1.GetNodeMapResponse{Backends: capacity.Map(nodes)}, err
}

// Fit counts the tasks of one shape that the selected nodes have room for.
func (s *Server) Fit(ctx context.Context, req *musterv1.FitRequest) (*musterv1.FitResponse, error) {
	shape, err := capacity.ParseShape(req.GetRequests())
	if err == nil {
		err = pool.CheckTolerations("tolerations", req.GetTolerations())
	}
	if err != nil {
		return nil, service.Invalid(err)
	}
	f, platforms, err := s.selectNodes(ctx, req)
	if err != nil {
		return nil, err
	}
	tainted := func(tolerations []*musterv1.Toleration) string {
		return "n.taints @? " + f.param(views.UntoleratedPath("$", slices.Concat(tolerations, req.GetTolerations()))) + "::text::jsonpath"
	}
	// In a pool, a task has the tolerations of whichever of the node's platforms suits it.
	var barred []string
	for _, p := range platforms {
		barred = append(barred, fmt.Sprintf("(NOT %s = ANY (p.places) OR %s)", f.param(p.pool+"/"+p.GetName()), tainted(p.GetTolerations())))
	}
	if len(barred) == 0 {
		barred = []string{tainted(nil)}
	}
	nodes, err := s.capacityOf(ctx, f, "coalesce("+strings.Join(barred, " AND ")+", true)")
	return shape.Fit(nodes), err
}

// capacityOf reads the nodes that pass f. Their sums are left to Go, which has the one reader of quantities.
func (s *Server) capacityOf(ctx context.Context, f filter, tainted string) ([]capacity.Node, error) {
	f.add("n.present")
	query := `
		SELECT n.backend, n.hostname, n.state, n.gpu_model, p.places, ` + tainted + `, n.allocatable, u.usage, u.non_workflow_usage, n.capacity
		FROM nodestate.v1_nodes n
		LEFT JOIN usage.v1_node_usage u USING (backend, hostname)
		LEFT JOIN (
			SELECT backend, hostname, array_agg(pool || '/' || platform) AS places FROM nodestate.v1_node_pools GROUP BY backend, hostname
		) p USING (backend, hostname)` + f.where()
	nodes, err := s.fleet.Nodes(ctx, fmt.Sprintf("%s%q", query, f.args), func(ctx context.Context) (nodes []capacity.Node, err error) {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		var (
			n       capacity.Node
			places  []string
			objects [4][]byte
			parser  = capacity.Parser{}
		)
		err = database.Each(ctx, s.db, query, f.args,
			[]any{&n.Backend, &n.Hostname, &n.State, &n.GPUModel, &places, &n.Tainted, &objects[0], &objects[1], &objects[2], &objects[3]},
			func() (err error) {
				for i, into := range []*capacity.Resources{&n.Allocatable, &n.Usage, &n.NonWorkflow, &n.Capacity} {
					if *into, err = parser.Parse(objects[i]); err != nil {
						return err
					}
				}
				n.UsageKnown, n.Pools = objects[1] != nil, poolPlatforms(places)
				nodes = append(nodes, n)
				return nil
			})
		slices.SortFunc(nodes, capacity.Compare)
		return nodes, err
	})
	return nodes, queryError(err)
}
