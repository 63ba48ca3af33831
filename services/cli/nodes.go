package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/resources"
)

func (c *client) listNodes(ctx context.Context, req *musterv1.ListNodesRequest) ([]*musterv1.Node, error) {
	req = proto.CloneOf(req)
	return allPages(func(token string) ([]*musterv1.Node, string, error) {
		var resp musterv1.ListNodesResponse
		req.PageSize, req.PageToken = 2000, token
		err := c.get(ctx, "/v1/nodes", req, &resp)
		return resp.GetNodes(), resp.GetNextPageToken(), err
	})
}

func nodesCommand() *cobra.Command {
	var (
		api    client
		output format
		watch  bool
		req    = &musterv1.ListNodesRequest{}
	)
	cmd := &cobra.Command{
		Use: "nodes", Aliases: []string{"node"}, Short: "List nodes, with what is in use on each", Args: cobra.NoArgs,
		Example: "  muster nodes --state unavailable,cordoned -o wide\n  muster nodes -l nvidia.com/gpu.family=hopper --watch",
		RunE: func(cmd *cobra.Command, _ []string) error {
			table := nodeTable
			if output == "wide" {
				table = slices.Concat(nodeTable, nodeWideTable)
			}
			if watch {
				return api.watchNodes(cmd, req, &liveListing[*musterv1.Node]{out: cmd.OutOrStdout(), format: output, table: table, csv: nodeCSV})
			}
			nodes, err := api.listNodes(cmd.Context(), req)
			if err != nil {
				return err
			}
			return listing[*musterv1.Node]{
				whole: &musterv1.ListNodesResponse{Nodes: nodes}, rows: nodes, table: table, csv: nodeCSV, empty: "No nodes.",
			}.print(cmd, output)
		},
	}
	flags := cmd.Flags()
	api.bind(flags)
	output.bind(flags, "wide")
	bindSelection(cmd, &api, &req.Backend, &req.Pool, &req.Platform, &req.GpuModel, &req.Selector)
	flags.StringVar(&req.Search, "search", "", "only nodes with this text in their names")
	flags.StringSliceVar(&req.State, "state", nil, "any of available, cordoned, unavailable, stale and removed")
	flags.BoolVar(&req.IncludeRemoved, "include-removed", false, "list removed nodes too")
	flags.BoolVarP(&watch, "watch", "w", false, "go on to print each node that changes, other than in its usage")
	cmd.AddCommand(describeNodeCommand(), nodeHistoryCommand(), flaggedNodesCommand(), unflagCommand())
	return cmd
}

// watchNodes asks for each changed node again, since a change has neither its usage nor its pools.
// A node that was shown is shown once more when it stops passing the filters.
func (c *client) watchNodes(cmd *cobra.Command, req *musterv1.ListNodesRequest, live *liveListing[*musterv1.Node]) error {
	shown := map[string]bool{}
	show := func(req *musterv1.ListNodesRequest, passes bool) (found bool, err error) {
		nodes, err := c.listNodes(cmd.Context(), req)
		if err != nil {
			return false, err
		}
		for _, n := range nodes {
			if delete(shown, nodeName(n)); passes {
				shown[nodeName(n)] = true
			}
		}
		return len(nodes) > 0, live.print(nodes)
	}
	begin := func() error {
		_, err := show(req, true)
		return err
	}
	return followChanges(cmd, c, "/v1/watch/nodes", &musterv1.WatchNodesRequest{Backend: req.GetBackend()}, begin, func(resp *musterv1.WatchNodesResponse) error {
		asked := map[string]bool{}
		for _, change := range resp.GetChanges() {
			backend, hostname := change.GetNode().GetBackend(), change.GetNode().GetHostname()
			name := backend + "/" + hostname
			if asked[name] {
				continue
			}
			asked[name] = true
			one := proto.CloneOf(req)
			one.Backend, one.Hostname = backend, hostname
			found, err := show(one, true)
			if err == nil && !found && shown[name] {
				_, err = show(&musterv1.ListNodesRequest{Backend: backend, Hostname: hostname, IncludeRemoved: true}, false)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func poolsOf(n *musterv1.Node) string {
	return strings.Join(xslices.Map(n.GetPools(), func(p *musterv1.PoolPlatform) string { return p.GetPool() + "/" + p.GetPlatform() }), ",")
}

var nodeWideTable = []column[*musterv1.Node]{
	{"storage", usedOf("ephemeral-storage")},
	{"pools", poolsOf},
	{"cordoned_by", func(n *musterv1.Node) string { return n.GetCordon().GetBy() }},
	{"reason", func(n *musterv1.Node) string { return cmp.Or(n.GetCordon().GetReason(), n.GetRemoval().GetReason()) }},
}

var nodeTable = []column[*musterv1.Node]{
	{"backend", (*musterv1.Node).GetBackend},
	{"hostname", (*musterv1.Node).GetHostname},
	{"status", nodeStatus},
	{"gpu", gpusOf},
	{"cpu", usedOf("cpu")},
	{"memory", usedOf("memory")},
	{"model", func(n *musterv1.Node) string { return n.GetLabels()["nvidia.com/gpu.product"] }},
	{"reported", func(n *musterv1.Node) string { return age(n.GetReportedAt()) }},
}

var nodeCSV = []column[*musterv1.Node]{
	{"backend", (*musterv1.Node).GetBackend},
	{"hostname", (*musterv1.Node).GetHostname},
	{"status", nodeStatus},
	{"available", func(n *musterv1.Node) string { return strconv.FormatBool(n.GetAvailable()) }},
	{"conditions", func(n *musterv1.Node) string { return strings.Join(n.GetConditions(), ",") }},
	{"allocatable", func(n *musterv1.Node) string { return pairs(n.GetAllocatable()) }},
	{"usage", func(n *musterv1.Node) string { return pairs(n.GetUsage()) }},
	{"non_workflow_usage", func(n *musterv1.Node) string { return pairs(n.GetNonWorkflowUsage()) }},
	{"free", func(n *musterv1.Node) string { return pairs(n.GetFree()) }},
	{"labels", func(n *musterv1.Node) string { return pairs(n.GetLabels()) }},
	{"reported_at", func(n *musterv1.Node) string { return exactTime(n.GetReportedAt()) }},
	{"removed_at", func(n *musterv1.Node) string { return exactTime(n.GetRemoval().GetTime()) }},
	{"pools", poolsOf},
	{"cordoned_by", func(n *musterv1.Node) string { return n.GetCordon().GetBy() }},
	{"cordon_reason", func(n *musterv1.Node) string { return n.GetCordon().GetReason() }},
}

func nodeStatus(n *musterv1.Node) string {
	status := "Unavailable"
	switch {
	case !n.GetExists():
		return "Removed"
	case n.GetState() == "cordoned":
		return cordonStatus(n) + warningsOf(n)
	case n.GetAvailable():
		status = "Available"
	case !slices.Contains(n.GetConditions(), "Ready"):
		status = "NotReady"
	}
	if n.GetCordon() != nil {
		status += "," + cordonStatus(n)
	}
	return status + warningsOf(n)
}

func cordonStatus(n *musterv1.Node) string {
	switch {
	case !n.GetCordon().GetDrain():
		return "Cordoned"
	case n.GetDrainTasksLeft() > 0:
		return "Draining"
	}
	return "Drained"
}

func warningsOf(n *musterv1.Node) (status string) {
	if n.GetStale() {
		status += ",Stale"
	}
	if len(n.GetOvercommitted()) > 0 {
		status += ",Overcommitted"
	}
	return status
}

// gpusOf also counts the GPUs that are installed but not allocatable.
func gpusOf(n *musterv1.Node) string {
	installed, _ := resources.GPUsIn(n.GetCapacity())
	offered, readable := resources.GPUsIn(n.GetAllocatable())
	shown := usedOf(gpuResourceOf(n.GetAllocatable()))(n)
	if readable && installed > offered {
		return fmt.Sprintf("%s (%g unavailable)", cmp.Or(shown, "0/0"), float64(installed-offered)/1000)
	}
	return shown
}

// usedOf shows used/allocatable, with a question mark while usage is unknown.
func usedOf(resource string) func(*musterv1.Node) string {
	return func(n *musterv1.Node) string {
		total, offered := n.GetAllocatable()[resource]
		switch {
		case !offered:
			return ""
		case n.GetUsageReportedAt() == nil:
			return "?/" + readable(resource, total)
		}
		return readable(resource, cmp.Or(n.GetUsage()[resource], "0")) + "/" + readable(resource, total)
	}
}
