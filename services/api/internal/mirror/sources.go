package mirror

import (
	"strings"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/database"
)

// The owners' views that are made for this package.
const (
	NodesView = "nodestate.api_nodes"
	UsageView = "usage.api_node_usage"
)

// nodesSource reads nodes without their keys and usage.
func nodesSource(s Selection) *source[capacity.Node] {
	var (
		n                 capacity.Node
		gpus              capacity.GPUs
		allocatable       []byte
		taints            []*operatorpb.Taint
		platforms, labels []string
	)
	columns := database.Columns{
		"n.state":        &n.State,
		"n.ready":        &n.Ready,
		"n.has_cordon":   &n.Cordoned,
		"n.taints":       &taints,
		"n.allocatable":  &allocatable,
		"n.platforms":    &platforms,
		"n.gpu_model":    &gpus.Model,
		"n.gpu_division": &gpus.Division,

		"coalesce(n.labels ->> '" + resources.DRADividedLabel + "', '')": &n.DividedByDRA,

		// A node whose allocatable GPUs are unreadable is left out of the sums.
		"coalesce(n.allocatable_gpus, 0)":                             &gpus.Allocatable,
		"CASE WHEN n.allocatable_gpus IS NULL THEN 0 ELSE n.gpus END": &gpus.Installed,
	}
	filter := s.Filter.Clone()
	if len(s.Labels) > 0 {
		values := xslices.Map(s.Labels, func(key string) string { return "coalesce(labels ->> " + filter.Param(key) + "::text, '')" })
		// OFFSET has the labels taken out of the node's details once, and not for each key.
		columns["(SELECT ARRAY["+strings.Join(values, ", ")+"] FROM (SELECT n.labels OFFSET 0) node)"] = &labels
	}
	parser := capacity.NewParser()
	parse := func() (_ capacity.Node, err error) {
		n.Resources, err = parser.ParseResources(allocatable, gpus)
		n.GPUModel = gpus.Model
		n.Pools = capacity.PoolPlatforms(platforms)
		n.Labels = labelsOf(s.Labels, labels)
		n.Cordoned = n.Cordoned || fleet.HasCordonTaint(taints)
		// The next scan must not decode into these.
		n.Taints, taints = taints, nil
		return n, err
	}
	return &source[capacity.Node]{view: NodesView, backend: s.Backend, filter: filter, columns: columns, parse: parse, ofNodes: true}
}

func labelsOf(keys, values []string) (labels map[string]string) {
	for i, value := range values {
		if value == "" {
			continue
		}
		if labels == nil {
			labels = map[string]string{}
		}
		labels[keys[i]] = value
	}
	return labels
}

func usageSource(backend string) *source[capacity.Usage] {
	var usage, nonWorkflow []byte
	parser := capacity.NewParser()
	return &source[capacity.Usage]{
		view:    UsageView,
		backend: backend,
		filter:  &query.Filter{},
		columns: database.Columns{"n.usage": &usage, "n.non_workflow_usage": &nonWorkflow},
		parse:   func() (capacity.Usage, error) { return parser.ParseUsage(usage, nonWorkflow) },
	}
}
