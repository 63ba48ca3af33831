package server

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/registry"
)

// ListPools returns every pool's definition.
func (s *Server) ListPools(ctx context.Context, _ *musterv1.ListPoolsRequest) (*musterv1.ListPoolsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, query.Timeout)
	defer cancel()
	pools, err := views.Pools(ctx, s.db)
	return &musterv1.ListPoolsResponse{Pools: pools}, query.Error(err)
}

func (s *Server) ApplyPools(ctx context.Context, req *musterv1.ApplyPoolsRequest) (*musterv1.ApplyPoolsResponse, error) {
	return forward(ctx, registry.NodeState, s.nodeState.ApplyPools, req)
}

func (s *Server) DeletePool(ctx context.Context, req *musterv1.DeletePoolRequest) (*musterv1.DeletePoolResponse, error) {
	return forward(ctx, registry.NodeState, s.nodeState.DeletePool, req)
}

// A nodeSelection is the filters that every request about many nodes has.
type nodeSelection interface {
	GetBackend() string
	GetPool() string
	GetPlatform() string
	GetGpuModel() string
	GetSelector() string
}

type poolPlatform struct {
	pool string
	*musterv1.Platform
}

// A selection is a nodeSelection that has been checked.
type selection struct {
	backend string
	// byLabels has the conditions on the labels and the model of the node named n.
	byLabels *query.Filter
	// platforms are those that were asked for, if any were. inNoPool asks for the nodes that are in none.
	platforms []poolPlatform
	inNoPool  bool
}

func (s *Server) selectNodes(ctx context.Context, req nodeSelection) (*selection, error) {
	f := &query.Filter{}
	switch model := safetext.Clean(req.GetGpuModel()); model {
	case "":
	case query.None:
		f.Add("n.gpu_model = ''")
	default:
		// A model goes by its one name, or by what any of the labels calls it.
		f.Add(`n.gpu_model = %[1]s OR n.labels @> ANY (ARRAY(
			SELECT jsonb_build_object(key, %[1]s::text) FROM unnest(%[2]s::text[]) key))`, model, resources.ModelLabels())
	}
	selector, err := pool.ParseSelector(req.GetSelector())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "selector: %v", err)
	}
	if !selector.Empty() {
		f.Add("n.labels @@ %s::text::jsonpath", views.SelectorPath("$", selector))
	}
	selected := &selection{backend: req.GetBackend(), byLabels: f, inNoPool: req.GetPool() == query.None}
	switch {
	case selected.inNoPool && req.GetPlatform() != "":
		return nil, status.Error(codes.InvalidArgument, "a node that is in no pool has no platform")
	case selected.inNoPool || (req.GetPool() == "" && req.GetPlatform() == ""):
		return selected, nil
	}
	selected.platforms, err = s.platformsNamed(ctx, req.GetPool(), req.GetPlatform())
	return selected, err
}

// filter is the selection as conditions on the view of nodes, named n.
func (s *selection) filter() *query.Filter {
	const inPool = "EXISTS (SELECT FROM nodestate.v1_node_pools m WHERE (m.backend, m.hostname) = (n.backend, n.hostname)"
	f := s.byLabels.Clone()
	f.Equal("n.backend", s.backend)
	if s.inNoPool {
		f.Add("NOT " + inPool + ")")
	}
	if len(s.platforms) > 0 {
		poolNames := xslices.Map(s.platforms, func(p poolPlatform) string { return p.pool })
		f.Add(inPool+" AND m.pool = ANY (%s) AND m.platform = ANY (%s))", poolNames, xslices.Map(s.platforms, poolPlatform.GetName))
	}
	return f
}

// platformsNamed refuses a name that nothing has, so that a typo does not read as "nothing is free".
func (s *Server) platformsNamed(ctx context.Context, poolName, platformName string) (platforms []poolPlatform, err error) {
	all, err := s.ListPools(ctx, nil)
	if err != nil {
		return nil, err
	}
	pools := slices.DeleteFunc(all.GetPools(), func(p *musterv1.Pool) bool { return poolName != "" && p.GetName() != poolName })
	if len(pools) == 0 && poolName != "" {
		return nil, status.Errorf(codes.NotFound, "no pool is named %.70q; `muster pools` lists them", poolName)
	}
	for _, p := range pools {
		for _, platform := range pool.Platforms(p) {
			if platformName == "" || platform.GetName() == platformName {
				platforms = append(platforms, poolPlatform{p.GetName(), platform})
			}
		}
	}
	if len(platforms) == 0 {
		return nil, status.Errorf(codes.NotFound, "no such pool has a platform named %.70q; `muster pools` lists them", platformName)
	}
	return platforms, nil
}
