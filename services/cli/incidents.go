package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/failure"
)

func incidentsCommand() *cobra.Command {
	var (
		api    client
		output format
		since  time.Duration
		req    = &musterv1.ListIncidentsRequest{}
	)
	cmd := &cobra.Command{
		Use: "incidents", Aliases: []string{"incident"}, Short: "List what broke, newest first", Args: cobra.NoArgs,
		Example: "  muster incidents --since 12h\n  muster incidents describe ID    # which jobs it took down",
		RunE: func(cmd *cobra.Command, _ []string) error {
			req.Since = timestamppb.New(time.Now().Add(-since))
			incidents, err := allPages(func(token string) ([]*musterv1.Incident, string, error) {
				var resp musterv1.ListIncidentsResponse
				req.PageToken = token
				err := api.get(cmd.Context(), "/v1/incidents", req, &resp)
				return resp.GetIncidents(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[*musterv1.Incident]{
				whole: &musterv1.ListIncidentsResponse{Incidents: incidents}, rows: incidents, table: incidentTable, csv: incidentCSV,
				empty: fmt.Sprintf("No incidents in the last %s. To look further back, raise --since.", cmd.Flag("since").Value),
			}.print(cmd, output)
		},
	}
	flags := cmd.Flags()
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.PersistentFlags())
	settings.Duration(flags, &since, "since", 7*settings.Day, "how far back to look")
	flags.StringVarP(&req.Backend, "backend", "b", "", "only this backend's incidents")
	flags.StringVar(&req.Node, "node", "", "only those that involve this node")
	flags.StringVar(&req.Team, "team", "", "only those that failed a task of this team")
	flags.StringVar(&req.FailureClass, "class", "", "only those with a failure of this class: "+strings.Join(failure.ClassNames(), ", "))
	offerClasses(cmd)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("backend", completing(api.backendNames)))
	cmd.AddCommand(describeIncidentCommand(&api, &output))
	return cmd
}

func offerClasses(cmd *cobra.Command) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("class", cobra.FixedCompletions(failure.ClassNames(), cobra.ShellCompDirectiveNoFileComp)))
}

func describeIncidentCommand(api *client, output *format) *cobra.Command {
	return &cobra.Command{
		Use: "describe ID", Short: "Show an incident's nodes, tasks and timeline", Args: cobra.ExactArgs(1),
		ValidArgsFunction: completing(func(ctx context.Context, _ string) ([]string, error) {
			var resp musterv1.ListIncidentsResponse
			err := api.get(ctx, "/v1/incidents", &musterv1.ListIncidentsRequest{PageSize: 50}, &resp)
			return xslices.Map(resp.GetIncidents(), (*musterv1.Incident).GetId), err
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			var resp musterv1.GetIncidentResponse
			if err := api.get(cmd.Context(), "/v1/incidents/"+url.PathEscape(args[0]), &musterv1.GetIncidentRequest{}, &resp); err != nil {
				return err
			}
			i := resp.GetIncident()
			if *output == "table" {
				for _, field := range incidentFields {
					fmt.Fprintf(cmd.OutOrStdout(), "%-16s%s\n", field.name+":", cmp.Or(command.Printable(field.value(i)), "-"))
				}
				fmt.Fprintln(cmd.OutOrStdout())
			}
			if resp.GetTimelineTruncated() {
				defer fmt.Fprintf(cmd.ErrOrStderr(), "The timeline is cut short. For every task: muster tasks --incident %s\n", i.GetId())
			}
			return listing[*musterv1.IncidentEvent]{
				whole: &resp, rows: resp.GetTimeline(), table: incidentEventTable, csv: incidentEventCSV, empty: "No events.",
			}.print(cmd, *output)
		},
	}
}

var incidentFields = []column[*musterv1.Incident]{
	{"Incident", (*musterv1.Incident).GetId},
	{"Backend", (*musterv1.Incident).GetBackend},
	{"What", incidentSummary},
	{"Started", func(i *musterv1.Incident) string {
		return toTheSecond(i.GetStartedAt()) + " (" + age(i.GetStartedAt()) + " ago)"
	}},
	{"Last failure", func(i *musterv1.Incident) string { return toTheSecond(i.GetEndedAt()) }},
	{"Nodes back", func(i *musterv1.Incident) string { return toTheSecond(i.GetResolvedAt()) }},
	{"Causes", func(i *musterv1.Incident) string { return strings.Join(i.GetClasses(), ", ") }},
	{"Nodes", func(i *musterv1.Incident) string { return firstOf(i.GetNodes(), 20, int(i.GetNodeCount())) }},
	{"Workflows", func(i *musterv1.Incident) string { return fmt.Sprint(i.GetWorkflowCount()) }},
	{"Workloads", func(i *musterv1.Incident) string { return firstOf(i.GetWorkloads(), 20, len(i.GetWorkloads())) }},
	{"Teams", func(i *musterv1.Incident) string { return strings.Join(i.GetTeams(), ", ") }},
	{"GPU-hours lost", func(i *musterv1.Incident) string { return hoursLost(i.GpuHoursLost, 1) }},
}

var incidentTable = []column[*musterv1.Incident]{
	{"id", (*musterv1.Incident).GetId},
	{"backend", (*musterv1.Incident).GetBackend},
	{"started", func(i *musterv1.Incident) string { return toTheSecond(i.GetStartedAt()) }},
	{"what", incidentSummary},
	{"gpu_hours_lost", func(i *musterv1.Incident) string { return hoursLost(i.GpuHoursLost, 1) }},
	{"nodes", func(i *musterv1.Incident) string { return firstOf(i.GetNodes(), 2, int(i.GetNodeCount())) }},
	{"teams", func(i *musterv1.Incident) string { return firstOf(i.GetTeams(), 3, len(i.GetTeams())) }},
}

var incidentCSV = []column[*musterv1.Incident]{
	{"id", (*musterv1.Incident).GetId},
	{"backend", (*musterv1.Incident).GetBackend},
	{"started_at", func(i *musterv1.Incident) string { return exactTime(i.GetStartedAt()) }},
	{"ended_at", func(i *musterv1.Incident) string { return exactTime(i.GetEndedAt()) }},
	{"classes", func(i *musterv1.Incident) string { return strings.Join(i.GetClasses(), ",") }},
	{"node_count", func(i *musterv1.Incident) string { return fmt.Sprint(i.GetNodeCount()) }},
	{"lost_node_count", func(i *musterv1.Incident) string { return fmt.Sprint(i.GetLostNodeCount()) }},
	{"task_count", func(i *musterv1.Incident) string { return fmt.Sprint(i.GetTaskCount()) }},
	{"workflow_count", func(i *musterv1.Incident) string { return fmt.Sprint(i.GetWorkflowCount()) }},
	{"gpu_hours_lost", func(i *musterv1.Incident) string { return hoursLost(i.GpuHoursLost, 3) }},
	{"nodes", func(i *musterv1.Incident) string { return strings.Join(i.GetNodes(), ",") }},
	{"teams", func(i *musterv1.Incident) string { return strings.Join(i.GetTeams(), ",") }},
	{"silenced", func(i *musterv1.Incident) string { return fmt.Sprint(i.GetSilenced()) }},
	{"workloads", func(i *musterv1.Incident) string { return strings.Join(i.GetWorkloads(), ",") }},
	{"resolved_at", func(i *musterv1.Incident) string { return exactTime(i.GetResolvedAt()) }},
}

var incidentEventTable = []column[*musterv1.IncidentEvent]{
	{"time", func(e *musterv1.IncidentEvent) string { return e.GetTime().AsTime().Format(time.TimeOnly) }},
	{"event", (*musterv1.IncidentEvent).GetKind},
	{"node", (*musterv1.IncidentEvent).GetNode},
	{"workload", func(e *musterv1.IncidentEvent) string { return cmp.Or(e.GetWorkload(), e.GetWorkflowUuid()) }},
	{"task", (*musterv1.IncidentEvent).GetTaskUuid},
	{"team", (*musterv1.IncidentEvent).GetTeam},
	{"class", (*musterv1.IncidentEvent).GetFailureClass},
	{"detail", func(e *musterv1.IncidentEvent) string { return safetext.Shorten(e.GetDetail(), 80) }},
}

var incidentEventCSV = []column[*musterv1.IncidentEvent]{
	{"time", func(e *musterv1.IncidentEvent) string { return exactTime(e.GetTime()) }},
	{"kind", (*musterv1.IncidentEvent).GetKind},
	{"node", (*musterv1.IncidentEvent).GetNode},
	{"workflow_uuid", (*musterv1.IncidentEvent).GetWorkflowUuid},
	{"task_uuid", (*musterv1.IncidentEvent).GetTaskUuid},
	{"retry_id", func(e *musterv1.IncidentEvent) string {
		if e.GetTaskUuid() == "" {
			return ""
		}
		return fmt.Sprint(e.GetRetryId())
	}},
	{"team", (*musterv1.IncidentEvent).GetTeam},
	{"failure_class", (*musterv1.IncidentEvent).GetFailureClass},
	{"node_event", (*musterv1.IncidentEvent).GetNodeEvent},
	{"gpu_hours_lost", func(e *musterv1.IncidentEvent) string { return hoursLost(e.GpuHoursLost, 3) }},
	{"detail", (*musterv1.IncidentEvent).GetDetail},
	{"workload", (*musterv1.IncidentEvent).GetWorkload},
}

func incidentSummary(i *musterv1.Incident) string {
	if i.GetSilenced() {
		return i.GetSummary() + " (silenced)"
	}
	return i.GetSummary()
}

func hoursLost(hours *float64, places int) string {
	if hours == nil {
		return ""
	}
	return decimal(*hours, places)
}

// firstOf lists a few names, and counts the rest of a total.
func firstOf(names []string, few, total int) string {
	names = names[:min(few, len(names))]
	if total > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
	}
	return strings.Join(names, ", ")
}
