package capacitycmd

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/cmdutil"
	"example.com/muster/services/cli/internal/output"
	"example.com/muster/services/internal/model/pool"
)

type platformRow struct {
	pool     *musterv1.Pool
	platform *musterv1.Platform
	capacity *musterv1.Capacity
}

// Pools returns `muster pools`.
func Pools() *cobra.Command {
	var (
		api    apiclient.Client
		format output.Format
	)
	cmd := &cobra.Command{
		Use:     "pools",
		Aliases: []string{"pool"},
		Short:   "List pools and their platforms",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pools, err := api.ListPools(cmd.Context())
			if err != nil {
				return err
			}
			var sums musterv1.GetCapacityResponse
			byPlatform := &musterv1.GetCapacityRequest{GroupBy: []string{"platform"}}
			if err := api.Get(cmd.Context(), "/v1/capacity", byPlatform, &sums); err != nil {
				return err
			}
			capacities := map[[2]string]*musterv1.Capacity{}
			for _, c := range sums.GetGroups() {
				capacities[[2]string{c.GetPool(), c.GetPlatform()}] = c
			}
			var rows []platformRow
			for _, p := range pools {
				for _, platform := range pool.Platforms(p) {
					capacity := capacities[[2]string{p.GetName(), platform.GetName()}]
					rows = append(rows, platformRow{pool: p, platform: platform, capacity: capacity})
				}
			}
			return output.Listing[platformRow]{
				Message: &musterv1.ListPoolsResponse{Pools: pools},
				Rows:    rows,
				Table:   platformTable,
				Empty:   "No pools. `muster apply --help` shows how to make one.",
			}.Print(cmd, format)
		},
	}
	api.Bind(cmd.PersistentFlags())
	format.Bind(cmd.Flags())
	remove := &cobra.Command{
		Use:               "delete POOL",
		Short:             "Delete a pool; its nodes and tasks stay",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cmdutil.Complete(api.PoolNames),
		RunE: cmdutil.RunAndPrint(func(cmd *cobra.Command, args []string) (string, error) {
			path := apiclient.Path("/v1/pools", args[0], "delete")
			err := api.Post(cmd.Context(), path, &musterv1.DeletePoolRequest{}, &musterv1.DeletePoolResponse{})
			return "pool " + args[0] + " deleted", err
		}),
	}
	cmd.AddCommand(remove)
	return cmd
}

var platformTable = []output.Column[platformRow]{
	output.Col("pool", func(r platformRow) string { return r.pool.GetName() }),
	output.Col("platform", func(r platformRow) string { return r.platform.GetName() }),
	output.Col("nodes", func(r platformRow) string { return output.Int(r.capacity.GetNodes().GetTotal()) }),
	output.Col("gpus", func(r platformRow) string { return output.Decimal(r.capacity.GetGpus().GetAllocatable(), 3) }),
	output.Col("free", func(r platformRow) string { return output.Decimal(r.capacity.GetGpus().GetFree(), 3) }),
	output.Col("backends", func(r platformRow) string { return cmp.Or(strings.Join(r.pool.GetBackends(), ","), "all") }),
	output.Col("selector", func(r platformRow) string { return r.platform.GetSelector() }),
	output.Col("tolerates", func(r platformRow) string {
		var texts []string
		for _, t := range r.platform.GetTolerations() {
			texts = append(texts, output.Toleration(t))
		}
		return strings.Join(slices.Compact(texts), ",")
	}),
}
