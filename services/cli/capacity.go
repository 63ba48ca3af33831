package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/xslices"
)

func capacityCommand() *cobra.Command {
	var (
		api      client
		output   format
		resource string
		req      = &musterv1.GetCapacityRequest{}
	)
	cmd := &cobra.Command{
		Use: "capacity", Short: "Sum what is used, free and out of service", Args: cobra.NoArgs,
		Long: `Sum whole GPUs, or another resource. ALLOCATABLE is the sum of the columns after it.

On available nodes, it is requested by tasks (WORKFLOW) or by OTHER pods, FREE, or UNKNOWN for
want of a usage report. The last three columns have all of the nodes in each state.`,
		Example: "  muster capacity --by pool,gpu-model\n  muster capacity --resource memory",
		RunE: func(cmd *cobra.Command, _ []string) error {
			for i, name := range req.GetGroupBy() {
				req.GroupBy[i] = strings.ReplaceAll(strings.TrimSpace(name), "-", "_")
			}
			var resp musterv1.GetCapacityResponse
			if err := api.get(cmd.Context(), "/v1/capacity", req, &resp); err != nil {
				return err
			}
			if known := resp.GetTotal().GetResources(); resource != "" && len(known) > 0 && known[resource] == nil {
				return notFound("no such node has %q; they have %s", resource, command.Printable(strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
			}
			rows := resp.GetGroups()
			if len(req.GetGroupBy()) == 0 || (len(rows) > 1 && output == "table") {
				rows = append(rows, resp.GetTotal())
			}
			if invalid := resp.GetTotal().GetNodes().GetWithInvalidQuantities(); invalid > 0 {
				defer fmt.Fprintf(cmd.ErrOrStderr(), "Left out: the invalid quantities of %d of the nodes.\n", invalid)
			}
			columns := func(show func(float64) string) []column[*musterv1.Capacity] {
				return append(groupColumns(req.GetGroupBy(), resp.GetTotal()), amountColumns(resource, show)...)
			}
			return listing[*musterv1.Capacity]{
				whole: &resp, rows: rows, empty: "No nodes.",
				table: columns(func(v float64) string { return readableAmount(resource, v) }),
				csv:   columns(func(v float64) string { return decimal(v, 3) }),
			}.print(cmd, output)
		},
	}
	api.bind(cmd.Flags())
	output.bind(cmd.Flags())
	bindSelection(cmd, &api, &req.Backend, &req.Pool, &req.Platform, &req.GpuModel, &req.Selector)
	cmd.Flags().StringSliceVar(&req.GroupBy, "by", []string{"backend", "gpu-model"}, "any of backend, pool, platform and gpu-model")
	cmd.Flags().StringVar(&resource, "resource", "", "what to sum, such as cpu or nvidia.com/mig-1g.10gb (default: whole GPUs)")
	return cmd
}

func groupColumns(groupBy []string, total *musterv1.Capacity) []column[*musterv1.Capacity] {
	columns := slices.DeleteFunc([]column[*musterv1.Capacity]{
		{"backend", (*musterv1.Capacity).GetBackend},
		{"pool", (*musterv1.Capacity).GetPool},
		{"platform", (*musterv1.Capacity).GetPlatform},
		{"gpu_model", (*musterv1.Capacity).GetGpuModel},
	}, func(c column[*musterv1.Capacity]) bool {
		return !slices.Contains(groupBy, c.name) && (c.name != "pool" || !slices.Contains(groupBy, "platform"))
	})
	if len(columns) > 0 {
		name := columns[0].value
		columns[0].value = func(c *musterv1.Capacity) string {
			if c == total {
				return "TOTAL"
			}
			return name(c)
		}
	}
	return columns
}

func amountColumns(resource string, show func(float64) string) []column[*musterv1.Capacity] {
	part := func(pick func(*musterv1.Amounts) float64) func(*musterv1.Capacity) string {
		return func(c *musterv1.Capacity) string {
			if resource == "" {
				return show(pick(c.GetGpus()))
			}
			return show(pick(c.GetResources()[resource]))
		}
	}
	return []column[*musterv1.Capacity]{
		{"nodes", func(c *musterv1.Capacity) string { return count(c.GetNodes().GetTotal()) }},
		{"allocatable", part((*musterv1.Amounts).GetAllocatable)},
		{"workflow", part((*musterv1.Amounts).GetWorkflow)},
		{"other", part((*musterv1.Amounts).GetOther)},
		{"free", part((*musterv1.Amounts).GetFree)},
		{"unknown", part((*musterv1.Amounts).GetUnknown)},
		{"cordoned", part((*musterv1.Amounts).GetCordoned)},
		{"unavailable", part((*musterv1.Amounts).GetUnavailable)},
		{"stale", part((*musterv1.Amounts).GetStale)},
	}
}

var resourceShorthands = map[string]string{"gpu": gpu, "storage": "ephemeral-storage"}

func fitCommand() *cobra.Command {
	var (
		api         client
		output      format
		tolerations []string
		req         = &musterv1.FitRequest{Requests: map[string]string{}}
	)
	cmd := &cobra.Command{
		Use: "fit RESOURCE=QUANTITY...", Short: "Count the tasks of one shape that would fit now", Args: cobra.MinimumNArgs(1),
		Long:    "Count the tasks of one shape that would fit now. gpu stands for nvidia.com/gpu, and storage for\nephemeral-storage. In a pool, a task has its platform's tolerations.",
		Example: "  muster fit gpu=8 cpu=64 memory=512Gi --pool training",
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, request := range strings.Split(strings.Join(args, ","), ",") {
				name, amount, ok := strings.Cut(strings.TrimSpace(request), "=")
				name = cmp.Or(resourceShorthands[name], name)
				if _, twice := req.GetRequests()[name]; !ok || name == "" || twice {
					return usageError("%q is not RESOURCE=QUANTITY, or repeats a resource", request)
				}
				req.Requests[name] = amount
			}
			req.Tolerations = xslices.Map(tolerations, parseToleration)
			var resp musterv1.FitResponse
			if err := api.post(cmd.Context(), "/v1/fit", req, &resp); err != nil {
				return err
			}
			rows := resp.GetPlaces()
			if output == "table" {
				defer explainExclusions(cmd, resp.GetExcluded())
				if len(rows) > 1 {
					rows = append(rows, &musterv1.FitPlace{Backend: "TOTAL", Tasks: resp.GetTasks(), Nodes: resp.GetNodes()})
				}
			}
			return listing[*musterv1.FitPlace]{whole: &resp, rows: rows, table: fitTable, empty: "No such task fits now."}.print(cmd, output)
		},
	}
	api.bind(cmd.Flags())
	output.bind(cmd.Flags())
	bindSelection(cmd, &api, &req.Backend, &req.Pool, &req.Platform, &req.GpuModel, &req.Selector)
	cmd.Flags().StringSliceVar(&tolerations, "tolerate", nil, "taints that the task tolerates, each KEY[=VALUE][:EFFECT], with * for every key")
	return cmd
}

var fitTable = []column[*musterv1.FitPlace]{
	{"backend", (*musterv1.FitPlace).GetBackend},
	{"gpu_model", (*musterv1.FitPlace).GetGpuModel},
	{"tasks", func(p *musterv1.FitPlace) string { return strconv.FormatInt(p.GetTasks(), 10) }},
	{"nodes", func(p *musterv1.FitPlace) string { return count(p.GetNodes()) }},
}

func explainExclusions(cmd *cobra.Command, excluded map[string]int32) {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(excluded)) {
		parts = append(parts, count(excluded[reason])+" "+reason)
		if reason == "tainted" {
			parts[len(parts)-1] += " (see --tolerate and --pool)"
		}
	}
	if len(parts) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), command.Printable("Nodes that fit none: "+strings.Join(parts, ", ")+"."))
	}
}
