package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
)

const (
	reportTime = "2006-01-02 15:04"
	shownGaps  = 10
)

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "report", Aliases: []string{"reports"}, Short: "Report on the past: GPU-hours and reliability", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(gpuHoursCommand(), reliabilityCommand())
	return cmd
}

func gpuHoursCommand() *cobra.Command {
	var (
		api    client
		output format
		req    musterv1.GetGPUHoursRequest
	)
	cmd := &cobra.Command{
		Use: "gpu-hours", Short: "Give a month's GPU-hours, as requested by pods and not as measured", Args: cobra.NoArgs,
		Example: "  muster report gpu-hours --month 2026-11 --by team --output csv",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var resp musterv1.GetGPUHoursResponse
			if err := api.get(cmd.Context(), "/v1/reports/gpu-hours", &req, &resp); err != nil {
				return err
			}
			rows := resp.GetRows()
			if output == "table" && len(rows) > 1 {
				rows = append(slices.Clip(rows), &musterv1.GPUHoursRow{Name: "TOTAL", GpuHours: resp.GetTotal()})
			}
			err := listing[*musterv1.GPUHoursRow]{
				whole: &resp, rows: rows, table: gpuHoursColumns(req.GetBy(), 1), csv: gpuHoursColumns(req.GetBy(), -1), empty: "No GPU-hours.",
			}.print(cmd, output)
			if err == nil && output == "table" {
				explainGPUHours(cmd, &resp)
			}
			return err
		},
	}
	flags, groupings := cmd.Flags(), []string{"backend", "pool", "model", "team"}
	api.bind(flags)
	output.bind(flags)
	flags.StringVar(&req.Month, "month", "", "a month in UTC, such as 2026-11 (default: this month so far)")
	settings.Choice(flags, &req.By, "by", groupings, "what each row is")
	flags.StringVarP(&req.Backend, "backend", "b", "", "only this backend's GPUs")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions(groupings, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// gpuHoursColumns shows hours to a number of places, or exactly for -1.
func gpuHoursColumns(by string, places int) []column[*musterv1.GPUHoursRow] {
	name := column[*musterv1.GPUHoursRow]{by, (*musterv1.GPUHoursRow).GetName}
	hours := func(name string, pick func(*musterv1.GPUFigures) float64) column[*musterv1.GPUHoursRow] {
		return column[*musterv1.GPUHoursRow]{name, func(r *musterv1.GPUHoursRow) string {
			return strconv.FormatFloat(pick(r.GetGpuHours()), 'f', places, 64)
		}}
	}
	requested, offline := hours("requested", (*musterv1.GPUFigures).GetRequested), hours("offline", (*musterv1.GPUFigures).GetOffline)
	if by == "team" {
		return []column[*musterv1.GPUHoursRow]{name, requested, offline}
	}
	return []column[*musterv1.GPUHoursRow]{
		name, hours("installed", (*musterv1.GPUFigures).GetInstalled), requested, hours("idle", (*musterv1.GPUFigures).GetIdle),
		hours("cordoned", (*musterv1.GPUFigures).GetCordoned), hours("unavailable", (*musterv1.GPUFigures).GetUnavailable),
		hours("unknown", (*musterv1.GPUFigures).GetUnknown), offline,
	}
}

func explainGPUHours(cmd *cobra.Command, resp *musterv1.GetGPUHoursResponse) {
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "\nGPU-hours %s. Use is what pods requested, not what was measured.\n", period(resp.GetStartTime(), resp.GetEndTime()))
	for i, gap := range resp.GetGaps() {
		if i == shownGaps {
			fmt.Fprintln(out, "For earlier gaps, use --output json.")
			break
		}
		fmt.Fprintf(out, "Gap: %s was offline %s.\n", command.Printable(gap.GetBackend()), period(gap.GetStartTime(), gap.GetEndTime()))
	}
}

func period(start, end *timestamppb.Timestamp) string {
	if end == nil {
		return "from " + start.AsTime().Format(reportTime) + " UTC, and still is"
	}
	return "from " + start.AsTime().Format(reportTime) + " to " + end.AsTime().Format(reportTime) + " UTC"
}

func reliabilityCommand() *cobra.Command {
	var (
		api    client
		output format
		end    time.Time
		req    = &musterv1.GetReliabilityRequest{PageSize: 5000}
	)
	cmd := &cobra.Command{
		Use: "reliability [NODE]", Short: "List the nodes that had faults, worst first", Args: cobra.MaximumNArgs(1),
		Long: `List the nodes that had faults, worst first.

A removal, time not ready, a reboot and lost GPUs are faults, unless the node was cordoned or being
scaled down while it was healthy, or is a spot node that its cloud took back.`,
		Example: "  muster report reliability --range 90d --backend us-east",
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Hostname = cmp.Or(args...); !end.IsZero() {
				req.EndTime = timestamppb.New(end)
			}
			var resp musterv1.GetReliabilityResponse
			nodes, err := allPages(func(token string) ([]*musterv1.NodeReliability, string, error) {
				req.PageToken = token
				err := api.get(cmd.Context(), "/v1/reports/reliability", req, &resp)
				return resp.GetNodes(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			resp.Nodes = nodes
			err = listing[*musterv1.NodeReliability]{
				whole: &resp, rows: nodes, table: reliabilityTable, csv: reliabilityCSV, empty: "No faults.",
			}.print(cmd, output)
			if err == nil && output == "table" {
				explainReliability(cmd, &resp)
			}
			return err
		},
	}
	flags := cmd.Flags()
	api.bind(flags)
	output.bind(flags)
	flags.StringVar(&req.Range, "range", "30d", "how far back, up to 400d")
	flags.TimeVar(&end, "end", time.Time{}, []string{time.RFC3339, time.DateOnly}, "when the period ends, as 2026-12-01 or in RFC 3339 (default: now)")
	flags.StringVarP(&req.Backend, "backend", "b", "", "only this backend's nodes")
	return cmd
}

func explainReliability(cmd *cobra.Command, resp *musterv1.GetReliabilityResponse) {
	out, fleet := cmd.OutOrStdout(), resp.GetFleet()
	fmt.Fprintf(out, "\nFaults %s: %d. Nodes that were down: %d of %d.\n",
		period(resp.GetStartTime(), resp.GetEndTime()), fleet.GetFaults(), resp.GetAffectedNodeCount(), resp.GetNodeCount())
	if resp.GetMostDownAtOnce() > 0 {
		fmt.Fprintf(out, "Downtime: %s node-hours. Most down at once: %d, at %s.\n",
			decimal(fleet.GetDowntimeHours(), 1), resp.GetMostDownAtOnce(), resp.GetMostDownAt().AsTime().Format(reportTime))
	}
	if fleet.GetPlannedDepartures()+fleet.GetSpotReclaims() > 0 {
		fmt.Fprintf(out, "Planned departures: %d. Spot nodes reclaimed: %d. These are no faults.\n", fleet.GetPlannedDepartures(), fleet.GetSpotReclaims())
	}
	if fleet.GetFaults() > 0 {
		fmt.Fprintf(out, "An average node ran %s between failures.\n", hoursAsDuration(fleet.GetHoursBetweenFailures()))
	}
}

func hoursAsDuration(hours float64) string {
	const centuryHours = 100 * 365 * 24
	if hours > centuryHours {
		return "over 100y"
	}
	return duration.HumanDuration(time.Duration(hours * float64(time.Hour)))
}

var (
	reliabilityTable = append(reliabilityColumns("", hoursAsDuration),
		column[*musterv1.NodeReliability]{"last_fault", func(n *musterv1.NodeReliability) string {
			if n.GetDown() {
				return age(n.GetLastFaultAt()) + " (still down)"
			}
			return age(n.GetLastFaultAt())
		}})
	reliabilityCSV = append(reliabilityColumns("_hours", func(hours float64) string { return decimal(hours, 6) }),
		column[*musterv1.NodeReliability]{"last_fault_at", func(n *musterv1.NodeReliability) string { return exactTime(n.GetLastFaultAt()) }},
		column[*musterv1.NodeReliability]{"down", func(n *musterv1.NodeReliability) string { return strconv.FormatBool(n.GetDown()) }})
)

func reliabilityColumns(unit string, show func(hours float64) string) []column[*musterv1.NodeReliability] {
	count := func(pick func(*musterv1.Reliability) int32) func(*musterv1.NodeReliability) string {
		return func(n *musterv1.NodeReliability) string { return strconv.Itoa(int(pick(n.GetReliability()))) }
	}
	return []column[*musterv1.NodeReliability]{
		{"backend", (*musterv1.NodeReliability).GetBackend},
		{"hostname", (*musterv1.NodeReliability).GetHostname},
		{"faults", count((*musterv1.Reliability).GetFaults)},
		{"removals", count((*musterv1.Reliability).GetRemovals)},
		{"not_ready", count((*musterv1.Reliability).GetNotReady)},
		{"gpu_losses", count((*musterv1.Reliability).GetGpuLosses)},
		{"downtime" + unit, func(n *musterv1.NodeReliability) string { return show(n.GetReliability().GetDowntimeHours()) }},
		{"between_failures" + unit, func(n *musterv1.NodeReliability) string {
			if n.GetReliability().GetFaults() == 0 {
				return ""
			}
			return show(n.GetReliability().GetHoursBetweenFailures())
		}},
	}
}
