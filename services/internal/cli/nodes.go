package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
)

func nodesCommand() *cobra.Command {
	var (
		api    client
		output format
		req    = &musterv1.ListNodesRequest{PageSize: 2000}
	)
	cmd := &cobra.Command{
		Use: "nodes", Aliases: []string{"node"}, Short: "List nodes, with what is in use on each", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			nodes, err := allPages(func(token string) ([]*musterv1.Node, string, error) {
				var resp musterv1.ListNodesResponse
				req.PageToken = token
				err := api.get(cmd.Context(), "/v1/nodes", req, &resp)
				return resp.GetNodes(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[*musterv1.Node]{
				whole: &musterv1.ListNodesResponse{Nodes: nodes}, rows: nodes, table: nodeTable, csv: nodeCSV, empty: "No nodes.",
			}.print(cmd, output)
		},
	}
	flags := cmd.Flags()
	api.bind(flags)
	output.bind(flags)
	flags.StringVarP(&req.Backend, "backend", "b", "", "only this backend's nodes")
	flags.BoolVar(&req.IncludeRemoved, "include-removed", false, "list removed nodes too")
	return cmd
}

var nodeTable = []column[*musterv1.Node]{
	{"backend", (*musterv1.Node).GetBackend},
	{"hostname", (*musterv1.Node).GetHostname},
	{"status", nodeStatus},
	{"gpu", usedOf(gpu)},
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
}

func nodeStatus(n *musterv1.Node) string {
	status := "Unavailable"
	switch {
	case !n.GetExists():
		return "Removed"
	case n.GetAvailable():
		status = "Available"
	case !slices.Contains(n.GetConditions(), "Ready"):
		status = "NotReady"
	}
	if n.GetStale() {
		status += ",Stale"
	}
	if len(n.GetOvercommitted()) > 0 {
		status += ",Overcommitted"
	}
	return status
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
