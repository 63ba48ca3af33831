package cli

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/fleet"
)

func tasksCommand() *cobra.Command {
	var (
		api    client
		output format
		watch  bool
		since  time.Duration
		req    = &musterv1.ListTasksRequest{}
	)
	cmd := &cobra.Command{
		Use: "tasks", Aliases: []string{"task"}, Short: "List task attempts and their outcomes", Args: cobra.NoArgs,
		Example: "  muster tasks --since 12h --search vision\n  muster tasks --class node_lost    # those that died with a node",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if since > 0 {
				req.Since = timestamppb.New(time.Now().Add(-since))
			}
			table := taskTable
			if output == "wide" {
				table = slices.Insert(slices.Clone(taskTable), len(taskTable)-1, taskWideTable...)
			}
			if watch {
				return api.watchTasks(cmd, req, &liveListing[*musterv1.Task]{out: cmd.OutOrStdout(), format: output, table: table, csv: taskCSV})
			}
			tasks, err := api.listTasks(cmd.Context(), req)
			if err != nil {
				return err
			}
			return listing[*musterv1.Task]{
				whole: &musterv1.ListTasksResponse{Tasks: tasks}, rows: tasks, table: table, csv: taskCSV, empty: "No tasks.",
			}.print(cmd, output)
		},
	}
	flags := cmd.Flags()
	api.bind(flags)
	output.bind(flags, "wide")
	flags.StringVarP(&req.Backend, "backend", "b", "", "only this backend's tasks")
	flags.StringVar(&req.Node, "node", "", "only tasks on this node")
	flags.StringVar(&req.WorkflowUuid, "workflow", "", "only this workflow's tasks")
	flags.StringSliceVar(&req.Status, "status", nil, "only these statuses; FAILED stands for all that start with it")
	flags.StringVar(&req.Team, "team", "", "only this team's tasks")
	flags.StringVar(&req.IncidentId, "incident", "", "only tasks that this incident took down")
	flags.StringSliceVar(&req.FailureClass, "class", nil, "only failures of these classes, such as node_lost or out_of_memory")
	offerClasses(cmd)
	flags.StringVar(&req.Search, "search", "", "only tasks with this text in a name, such as their workload's, node's or team's, or in their message")
	settings.Duration(flags, &since, "since", 0, "only tasks that were unfinished at some time in this span, such as 12h")
	flags.BoolVar(&req.NewestFirst, "newest-first", false, "order by first report, latest first")
	flags.BoolVarP(&watch, "watch", "w", false, "go on to print each attempt that changes")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("backend", completing(api.backendNames)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", completing(api.nodeNames)))
	cmd.AddCommand(describeTaskCommand(), taskEventsCommand())
	return cmd
}

func (c *client) listTasks(ctx context.Context, req *musterv1.ListTasksRequest) ([]*musterv1.Task, error) {
	req = proto.CloneOf(req)
	return allPages(func(token string) ([]*musterv1.Task, string, error) {
		var resp musterv1.ListTasksResponse
		req.PageSize, req.PageToken = 2000, token
		err := c.get(ctx, "/v1/tasks", req, &resp)
		return resp.GetTasks(), resp.GetNextPageToken(), err
	})
}

func (c *client) watchTasks(cmd *cobra.Command, req *musterv1.ListTasksRequest, live *liveListing[*musterv1.Task]) error {
	begin := func() error {
		tasks, err := c.listTasks(cmd.Context(), req)
		if err != nil {
			return err
		}
		return live.print(tasks)
	}
	watched := &musterv1.WatchTasksRequest{Backend: req.GetBackend(), Node: req.GetNode(), WorkflowUuid: req.GetWorkflowUuid()}
	// The filters that a watch lacks are the list's to apply, one changed attempt at a time.
	rest := proto.CloneOf(req)
	rest.Backend, rest.Node, rest.WorkflowUuid, rest.NewestFirst = "", "", "", false
	return followChanges(cmd, c, "/v1/watch/tasks", watched, begin, func(resp *musterv1.WatchTasksResponse) error {
		if proto.Size(rest) == 0 {
			return live.print(xslices.Map(resp.GetChanges(), (*musterv1.TaskChange).GetTask))
		}
		for _, change := range resp.GetChanges() {
			changed, one := change.GetTask(), proto.CloneOf(rest)
			one.Backend, one.TaskUuid = changed.GetBackend(), changed.GetTaskUuid()
			passing, err := c.listTasks(cmd.Context(), one)
			if err != nil {
				return err
			}
			if err := live.print(slices.DeleteFunc(passing, func(t *musterv1.Task) bool {
				return t.GetRetryId() != changed.GetRetryId() || t.GetStatus() != changed.GetStatus()
			})); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *client) listTaskEvents(ctx context.Context, backend, task string) ([]*musterv1.TaskEvent, error) {
	return allPages(func(token string) ([]*musterv1.TaskEvent, string, error) {
		var resp musterv1.ListTaskEventsResponse
		err := c.get(ctx, backendPath(backend, "tasks", task, "events"), &musterv1.ListTaskEventsRequest{PageToken: token}, &resp)
		return resp.GetEvents(), resp.GetNextPageToken(), err
	})
}

var taskWideTable = []column[*musterv1.Task]{
	{"workflow", (*musterv1.Task).GetWorkflowUuid},
	{"team", (*musterv1.Task).GetTeam},
	{"pod", (*musterv1.Task).GetPodName},
	{"cause", (*musterv1.Task).GetCause},
}

func taskEventsCommand() *cobra.Command {
	var (
		api    client
		output format
	)
	cmd := &cobra.Command{
		Use: "events BACKEND TASK", Short: "List a task's pod events and conditions", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			events, err := api.listTaskEvents(cmd.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			return listing[*musterv1.TaskEvent]{
				whole: &musterv1.ListTaskEventsResponse{Events: events}, rows: events, table: taskEventTable, empty: "No events.",
			}.print(cmd, output)
		},
	}
	api.bind(cmd.Flags())
	output.bind(cmd.Flags())
	return cmd
}

var taskEventTable = []column[*musterv1.TaskEvent]{
	{"time", func(e *musterv1.TaskEvent) string { return exactTime(e.GetTime()) }},
	{"retry", func(e *musterv1.TaskEvent) string { return strconv.Itoa(int(e.GetRetryId())) }},
	{"condition", (*musterv1.TaskEvent).GetCondition},
	{"reason", (*musterv1.TaskEvent).GetReason},
	{"message", (*musterv1.TaskEvent).GetMessage},
}

var taskTable = []column[*musterv1.Task]{
	{"backend", (*musterv1.Task).GetBackend},
	{"workload", fleet.WorkloadOf},
	{"task", (*musterv1.Task).GetTaskUuid},
	{"retry", retryID},
	{"node", (*musterv1.Task).GetNode},
	{"status", taskStatus},
	{"exit", exitCode},
	{"why", func(t *musterv1.Task) string { return cmp.Or(t.GetFailureClass(), t.GetReason()) }},
	{"restarts", restarts},
	{"age", func(t *musterv1.Task) string {
		return age(cmp.Or(t.GetFinishedAt(), t.GetStartedAt(), t.GetFirstReportedAt()))
	}},
	{"message", func(t *musterv1.Task) string { return safetext.Shorten(t.GetMessage(), 120) }},
}

var taskCSV = []column[*musterv1.Task]{
	{"backend", (*musterv1.Task).GetBackend},
	{"workflow_uuid", (*musterv1.Task).GetWorkflowUuid},
	{"task_uuid", (*musterv1.Task).GetTaskUuid},
	{"retry_id", retryID},
	{"node", (*musterv1.Task).GetNode},
	{"status", (*musterv1.Task).GetStatus},
	{"exit_code", exitCode},
	{"cause", (*musterv1.Task).GetCause},
	{"message", (*musterv1.Task).GetMessage},
	{"namespace", (*musterv1.Task).GetNamespace},
	{"pod_name", (*musterv1.Task).GetPodName},
	{"team", (*musterv1.Task).GetTeam},
	{"requests", func(t *musterv1.Task) string { return pairs(t.GetRequests()) }},
	{"first_reported_at", func(t *musterv1.Task) string { return exactTime(t.GetFirstReportedAt()) }},
	{"started_at", func(t *musterv1.Task) string { return exactTime(t.GetStartedAt()) }},
	{"finished_at", func(t *musterv1.Task) string { return exactTime(t.GetFinishedAt()) }},
	{"failure_class", (*musterv1.Task).GetFailureClass},
	{"incident_id", (*musterv1.Task).GetIncidentId},
	{"workload", fleet.WorkloadOf},
	{"reason", (*musterv1.Task).GetReason},
	{"restarts", restarts},
	{"placed_at", func(t *musterv1.Task) string { return exactTime(t.GetPlacedAt()) }},
}

// taskStatus does not call a task failed that was only told to stop.
func taskStatus(t *musterv1.Task) string {
	if t.GetFailureClass() == failure.Stopped {
		return "Stopped"
	}
	return t.GetStatus()
}

func restarts(t *musterv1.Task) string { return strconv.Itoa(int(t.GetRestarts())) }

func retryID(t *musterv1.Task) string { return strconv.Itoa(int(t.GetRetryId())) }

func exitCode(t *musterv1.Task) string {
	if t.ExitCode == nil {
		return ""
	}
	return strconv.Itoa(int(t.GetExitCode()))
}
