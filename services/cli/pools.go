package cli

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/pool"
)

func (c *client) listPools(ctx context.Context) ([]*musterv1.Pool, error) {
	var resp musterv1.ListPoolsResponse
	err := c.get(ctx, "/v1/pools", &musterv1.ListPoolsRequest{}, &resp)
	return resp.GetPools(), err
}

type platformRow struct {
	pool     *musterv1.Pool
	platform *musterv1.Platform
	capacity *musterv1.Capacity
}

func poolsCommand() *cobra.Command {
	var (
		api    client
		output format
	)
	cmd := &cobra.Command{
		Use: "pools", Aliases: []string{"pool"}, Short: "List pools and their platforms", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pools, err := api.listPools(cmd.Context())
			if err != nil {
				return err
			}
			var sums musterv1.GetCapacityResponse
			if err := api.get(cmd.Context(), "/v1/capacity", &musterv1.GetCapacityRequest{GroupBy: []string{"platform"}}, &sums); err != nil {
				return err
			}
			capacities := map[[2]string]*musterv1.Capacity{}
			for _, c := range sums.GetGroups() {
				capacities[[2]string{c.GetPool(), c.GetPlatform()}] = c
			}
			var rows []platformRow
			for _, p := range pools {
				for _, platform := range pool.Platforms(p) {
					rows = append(rows, platformRow{p, platform, capacities[[2]string{p.GetName(), platform.GetName()}]})
				}
			}
			return listing[platformRow]{
				whole: &musterv1.ListPoolsResponse{Pools: pools}, rows: rows, table: platformTable, empty: "No pools. `muster apply --help` shows how to make one.",
			}.print(cmd, output)
		},
	}
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.Flags())
	remove := change("delete POOL", "Delete a pool; its nodes and tasks stay", cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) (string, error) {
		return "pool " + args[0] + " deleted",
			api.post(cmd.Context(), "/v1/pools/"+url.PathEscape(args[0])+"/delete", &musterv1.DeletePoolRequest{}, &musterv1.DeletePoolResponse{})
	})
	remove.ValidArgsFunction = completing(api.poolNames)
	cmd.AddCommand(remove)
	return cmd
}

var platformTable = []column[platformRow]{
	{"pool", func(r platformRow) string { return r.pool.GetName() }},
	{"platform", func(r platformRow) string { return r.platform.GetName() }},
	{"nodes", func(r platformRow) string { return count(r.capacity.GetNodes().GetTotal()) }},
	{"gpus", func(r platformRow) string { return decimal(r.capacity.GetGpus().GetAllocatable(), 3) }},
	{"free", func(r platformRow) string { return decimal(r.capacity.GetGpus().GetFree(), 3) }},
	{"backends", func(r platformRow) string { return cmp.Or(strings.Join(r.pool.GetBackends(), ","), "all") }},
	{"selector", func(r platformRow) string { return r.platform.GetSelector() }},
	{"tolerates", func(r platformRow) string {
		var texts []string
		for _, t := range r.platform.GetTolerations() {
			texts = append(texts, tolerationText(t))
		}
		return strings.Join(slices.Compact(texts), ",")
	}},
}

// tolerationText writes KEY[=VALUE][:EFFECT], with * for every key.
func tolerationText(t *musterv1.Toleration) string {
	text := cmp.Or(t.GetKey(), "*")
	if t.GetOperator() != "Exists" {
		text += "=" + t.GetValue()
	}
	return strings.TrimSuffix(text+":"+t.GetEffect(), ":")
}

// parseToleration is the reverse of tolerationText.
func parseToleration(text string) *musterv1.Toleration {
	t := &musterv1.Toleration{Operator: "Exists"}
	text, t.Effect, _ = strings.Cut(text, ":")
	var hasValue bool
	if t.Key, t.Value, hasValue = strings.Cut(text, "="); hasValue {
		t.Operator = "Equal"
	}
	if t.GetKey() == "*" {
		t.Key = ""
	}
	return t
}
