package cli

import (
	"cmp"
	"strconv"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/record"
)

func tasksCommand() *cobra.Command {
	var (
		api    client
		output format
		req    = &musterv1.ListTasksRequest{PageSize: 2000}
	)
	cmd := &cobra.Command{
		Use: "tasks", Aliases: []string{"task"}, Short: "List task attempts and their outcomes", Args: cobra.NoArgs,
		Example: "  muster tasks --status FAILED_BACKEND_ERROR    # those that died with a node",
		RunE: func(cmd *cobra.Command, _ []string) error {
			tasks, err := allPages(func(token string) ([]*musterv1.Task, string, error) {
				var resp musterv1.ListTasksResponse
				req.PageToken = token
				err := api.get(cmd.Context(), "/v1/tasks", req, &resp)
				return resp.GetTasks(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[*musterv1.Task]{
				whole: &musterv1.ListTasksResponse{Tasks: tasks}, rows: tasks, table: taskTable, csv: taskCSV, empty: "No tasks.",
			}.print(cmd, output)
		},
	}
	flags := cmd.Flags()
	api.bind(flags)
	output.bind(flags)
	flags.StringVarP(&req.Backend, "backend", "b", "", "only this backend's tasks")
	flags.StringVar(&req.Node, "node", "", "only tasks on this node")
	flags.StringVar(&req.WorkflowUuid, "workflow", "", "only this workflow's tasks")
	flags.StringSliceVar(&req.Status, "status", nil, "only these statuses; FAILED stands for every kind of failure")
	cmd.AddCommand(taskEventsCommand())
	return cmd
}

func taskEventsCommand() *cobra.Command {
	var (
		api    client
		output format
	)
	cmd := &cobra.Command{
		Use: "events BACKEND TASK", Short: "List a task's pod events and conditions", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			events, err := allPages(func(token string) ([]*musterv1.TaskEvent, string, error) {
				var resp musterv1.ListTaskEventsResponse
				err := api.get(cmd.Context(), backendPath(args[0], "tasks", args[1], "events"), &musterv1.ListTaskEventsRequest{PageToken: token}, &resp)
				return resp.GetEvents(), resp.GetNextPageToken(), err
			})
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
	{"task", (*musterv1.Task).GetTaskUuid},
	{"retry", retryID},
	{"node", (*musterv1.Task).GetNode},
	{"status", (*musterv1.Task).GetStatus},
	{"exit", exitCode},
	{"age", func(t *musterv1.Task) string { return age(cmp.Or(t.GetFinishedAt(), t.GetFirstReportedAt())) }},
	{"message", func(t *musterv1.Task) string { return record.Shorten(t.GetMessage(), 120) }},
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
}

func retryID(t *musterv1.Task) string { return strconv.Itoa(int(t.GetRetryId())) }

func exitCode(t *musterv1.Task) string {
	if t.ExitCode == nil {
		return ""
	}
	return strconv.Itoa(int(t.GetExitCode()))
}
