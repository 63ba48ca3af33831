package reportcmd

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/output"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
)

const shownGaps = 10

func gpuHoursCommand() *cobra.Command {
	var (
		api    apiclient.Client
		format output.Format
		req    musterv1.GetGPUHoursRequest
	)
	cmd := &cobra.Command{
		Use:     "gpu-hours",
		Short:   "Give a month's GPU-hours, as requested by pods and not as measured",
		Example: "  muster report gpu-hours --month 2026-11 --by team --output csv",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var resp musterv1.GetGPUHoursResponse
			if err := api.Get(cmd.Context(), "/v1/reports/gpu-hours", &req, &resp); err != nil {
				return err
			}
			rows := resp.GetRows()
			if format == output.Table && len(rows) > 1 {
				rows = append(slices.Clip(rows), &musterv1.GPUHoursRow{Name: "TOTAL", GpuHours: resp.GetTotal()})
			}
			err := output.Listing[*musterv1.GPUHoursRow]{
				Message: &resp,
				Rows:    rows,
				Table:   gpuHoursColumns(req.GetBy(), 1),
				CSV:     gpuHoursColumns(req.GetBy(), -1),
				Empty:   "No GPU-hours.",
			}.Print(cmd, format)
			if err == nil && format == output.Table {
				explainGPUHours(cmd, &resp)
			}
			return err
		},
	}
	flags := cmd.Flags()
	groupings := []string{"backend", "pool", "model", "team"}
	api.Bind(flags)
	format.Bind(flags)
	flags.StringVar(&req.Month, "month", "", "a month in UTC, such as 2026-11 (default: this month so far)")
	settings.Choice(flags, &req.By, "by", groupings, "what each row is")
	flags.StringVarP(&req.Backend, "backend", "b", "", "only this backend's GPUs")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions(groupings, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// gpuHoursColumns shows hours to a number of places, or exactly for -1.
func gpuHoursColumns(by string, places int) []output.Column[*musterv1.GPUHoursRow] {
	name := output.Col(by, (*musterv1.GPUHoursRow).GetName)
	hours := func(name string, pick func(*musterv1.GPUFigures) float64) output.Column[*musterv1.GPUHoursRow] {
		return output.Col(name, func(r *musterv1.GPUHoursRow) string {
			return strconv.FormatFloat(pick(r.GetGpuHours()), 'f', places, 64)
		})
	}
	requested := hours("requested", (*musterv1.GPUFigures).GetRequested)
	offline := hours("offline", (*musterv1.GPUFigures).GetOffline)
	if by == "team" {
		return []output.Column[*musterv1.GPUHoursRow]{
			name,
			requested,
			offline,
		}
	}
	return []output.Column[*musterv1.GPUHoursRow]{
		name,
		hours("installed", (*musterv1.GPUFigures).GetInstalled),
		requested,
		hours("idle", (*musterv1.GPUFigures).GetIdle),
		hours("cordoned", (*musterv1.GPUFigures).GetCordoned),
		hours("unavailable", (*musterv1.GPUFigures).GetUnavailable),
		hours("unknown", (*musterv1.GPUFigures).GetUnknown),
		offline,
	}
}

func explainGPUHours(cmd *cobra.Command, resp *musterv1.GetGPUHoursResponse) {
	out := cmd.OutOrStdout()
	covered := period(resp.GetStartTime(), resp.GetEndTime())
	fmt.Fprintf(out, "\nGPU-hours %s. Use is what pods requested, not what was measured.\n", covered)
	for i, gap := range resp.GetGaps() {
		if i == shownGaps {
			fmt.Fprintln(out, "For earlier gaps, use --output json.")
			break
		}
		offline := period(gap.GetStartTime(), gap.GetEndTime())
		fmt.Fprintf(out, "Gap: %s was offline %s.\n", command.Printable(gap.GetBackend()), offline)
	}
}
