package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/xslices"
)

// A description is a page for people, about one thing. It remembers the first error in writing it.
type description struct {
	out io.Writer
	err error
}

// field prints a line for each value that is not empty.
func (d *description) field(name string, values ...string) {
	name += ":"
	for _, value := range values {
		if value != "" && d.err == nil {
			_, d.err = fmt.Fprintf(d.out, "%-13s%s\n", name, command.Printable(value))
			name = ""
		}
	}
}

func describeRows[T any](d *description, title string, columns []column[T], rows []T) {
	var table strings.Builder
	if len(rows) > 0 && d.err == nil {
		_ = printTable(&table, columns, rows) // A Builder cannot fail.
		_, d.err = fmt.Fprintf(d.out, "\n%s:\n  %s\n", title, strings.ReplaceAll(strings.TrimSpace(table.String()), "\n", "\n  "))
	}
}

// recentEvents is how much history a description has.
const recentEvents = 20

func describeNodeCommand() *cobra.Command {
	var api client
	cmd := &cobra.Command{
		Use: "describe [BACKEND/]NODE", Short: "Show a node with its tasks and recent history", Args: cobra.ExactArgs(1),
		ValidArgsFunction: completing(api.nodeNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			n, err := api.nodeOrItsName(cmd, args[0])
			if err != nil {
				return err
			}
			var history musterv1.ListNodeHistoryResponse
			if err := api.get(cmd.Context(), nodePath(n, "history"), &musterv1.ListNodeHistoryRequest{PageSize: recentEvents}, &history); err != nil {
				return err
			}
			if n.GetState() == "" && len(history.GetEvents()) == 0 {
				return noSuchNode(args[0])
			}
			tasks, err := api.listTasks(cmd.Context(), &musterv1.ListTasksRequest{
				Backend: n.GetBackend(), Node: n.GetHostname(), Status: []string{"SCHEDULING", "INITIALIZING", "RUNNING"},
			})
			if err != nil {
				return err
			}
			d := &description{out: cmd.OutOrStdout()}
			describeNode(d, n)
			describeRows(d, "Unfinished tasks", taskTable[1:], tasks)
			title := "History"
			if history.GetNextPageToken() != "" {
				title = "Recent history (`muster nodes history` has it all)"
			}
			describeRows(d, title, nodeEventTable, history.GetEvents())
			return d.err
		},
	}
	api.bind(cmd.Flags())
	return cmd
}

// nodeOrItsName finds a node. One that was removed long ago has only a history, under its full name.
func (c *client) nodeOrItsName(cmd *cobra.Command, arg string) (*musterv1.Node, error) {
	n, err := c.findNode(cmd.Context(), arg)
	if err != nil || n != nil {
		return n, err
	}
	backend, hostname, err := splitName(arg)
	if backend == "" {
		return nil, notFound("no node is named %q; for one that is long gone, write BACKEND/NODE", arg)
	}
	return &musterv1.Node{Backend: backend, Hostname: hostname}, err
}

func describeNode(d *description, n *musterv1.Node) {
	d.field("Name", nodeName(n))
	d.field("Status", nodeStatus(n))
	if r := n.GetRemoval(); r != nil {
		d.field("Removed", toTheSecond(r.GetTime())+" ("+r.GetReason()+")")
	}
	if c := n.GetCordon(); c != nil {
		effect := bindsOnlyMuster
		if n.GetCordonEnforced() {
			effect = "the backend's agent carries this out in Kubernetes"
		}
		d.field("Cordon", c.GetReason(), "by "+c.GetBy()+" at "+toTheSecond(c.GetTime()), effect)
	}
	if n.DrainTasksLeft != nil {
		d.field("Tasks left", count(n.GetDrainTasksLeft()))
		d.field("Waits for", xslices.Map(n.GetDrainWaits(), func(w *musterv1.DrainWait) string { return w.GetName() + ": " + w.GetReason() })...)
	}
	d.field("Reported", toTheSecond(n.GetReportedAt()))
	d.field("Pools", poolsOf(n))
	d.field("Provider", n.GetProviderId())
	d.field("Taints", xslices.Map(n.GetTaints(), func(t *operatorpb.Taint) string {
		return strings.TrimSuffix(t.GetKey()+"="+t.GetValue(), "=") + ":" + t.GetEffect()
	})...)
	d.field("Labels", xslices.Map(slices.Sorted(maps.Keys(n.GetLabels())), func(key string) string { return key + "=" + n.GetLabels()[key] })...)
	if len(n.GetConditionDetails()) == 0 {
		d.field("Conditions", strings.Join(n.GetConditions(), ","))
	}
	describeRows(d, "Conditions", []column[*operatorpb.NodeCondition]{
		{"type", (*operatorpb.NodeCondition).GetType},
		{"status", (*operatorpb.NodeCondition).GetStatus},
		{"since", (*operatorpb.NodeCondition).GetSince},
		{"reason", (*operatorpb.NodeCondition).GetReason},
		{"message", (*operatorpb.NodeCondition).GetMessage},
	}, n.GetConditionDetails())

	shown := func(amounts map[string]string) func(string) string {
		return func(name string) string {
			if text, listed := amounts[name]; listed {
				return readable(name, text)
			}
			return ""
		}
	}
	describeRows(d, "Resources", []column[string]{
		{"name", func(name string) string { return name }},
		{"capacity", shown(n.GetCapacity())},
		{"allocatable", shown(n.GetAllocatable())},
		{"used", shown(n.GetUsage())},
		{"not_by_tasks", shown(n.GetNonWorkflowUsage())},
		{"free", shown(n.GetFree())},
	}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(n.GetAllocatable())), n.GetOvercommitted())))))
}

func nodeHistoryCommand() *cobra.Command {
	var (
		api    client
		output format
	)
	cmd := &cobra.Command{
		Use: "history [BACKEND/]NODE", Short: "List what has happened to a node, even one that is gone", Args: cobra.ExactArgs(1),
		ValidArgsFunction: completing(api.nodeNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			n, err := api.nodeOrItsName(cmd, args[0])
			if err != nil {
				return err
			}
			events, err := allPages(func(token string) ([]*musterv1.NodeEvent, string, error) {
				var resp musterv1.ListNodeHistoryResponse
				err := api.get(cmd.Context(), nodePath(n, "history"), &musterv1.ListNodeHistoryRequest{PageToken: token}, &resp)
				return resp.GetEvents(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[*musterv1.NodeEvent]{
				whole: &musterv1.ListNodeHistoryResponse{Events: events}, rows: events, table: nodeEventTable, empty: "No history.",
			}.print(cmd, output)
		},
	}
	api.bind(cmd.Flags())
	output.bind(cmd.Flags())
	return cmd
}

var nodeEventTable = []column[*musterv1.NodeEvent]{
	{"time", func(e *musterv1.NodeEvent) string { return toTheSecond(e.GetTime()) }},
	{"change", (*musterv1.NodeEvent).GetKind},
	{"available", func(e *musterv1.NodeEvent) string { return fmt.Sprint(e.GetAvailable()) }},
	{"conditions", func(e *musterv1.NodeEvent) string { return strings.Join(e.GetConditions(), ",") }},
	{"gpus", func(e *musterv1.NodeEvent) string { return e.GetAllocatable()[gpuResourceOf(e.GetAllocatable())] }},
	{"by", (*musterv1.NodeEvent).GetBy},
	{"reason", (*musterv1.NodeEvent).GetReason},
}

func describeTaskCommand() *cobra.Command {
	var api client
	cmd := &cobra.Command{
		Use: "describe [BACKEND/]TASK", Short: "Show a task's attempts and events", Args: cobra.ExactArgs(1),
		ValidArgsFunction: completing(api.taskNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			backend, uuid, err := splitName(args[0])
			if err != nil {
				return err
			}
			attempts, err := api.listTasks(cmd.Context(), &musterv1.ListTasksRequest{Backend: backend, TaskUuid: uuid})
			if err != nil {
				return err
			}
			if len(attempts) == 0 {
				return notFound("no task is named %q; `muster tasks --search TEXT` looks for one", args[0])
			}
			last := attempts[len(attempts)-1]
			if attempts[0].GetBackend() != last.GetBackend() {
				return usageError("both %q and %q have such a task; write BACKEND/TASK", attempts[0].GetBackend(), last.GetBackend())
			}
			events, err := api.listTaskEvents(cmd.Context(), last.GetBackend(), uuid)
			if err != nil {
				return err
			}
			d := &description{out: cmd.OutOrStdout()}
			describeTask(d, last)
			describeRows(d, "Earlier attempts", taskTable[3:], attempts[:len(attempts)-1])
			describeRows(d, "Events", taskEventTable, events)
			return d.err
		},
	}
	api.bind(cmd.Flags())
	return cmd
}

func describeTask(d *description, t *musterv1.Task) {
	d.field("Name", t.GetBackend()+"/"+t.GetTaskUuid())
	d.field("Retry", retryID(t))
	d.field("Workflow", t.GetWorkflowUuid())
	d.field("Team", t.GetTeam())
	d.field("Owner", strings.TrimSpace(t.GetOwnerKind()+" "+t.GetOwnerName()))
	d.field("Pod", strings.Trim(t.GetNamespace()+"/"+t.GetPodName(), "/"))
	d.field("Node", cmp.Or(t.GetNode(), "none yet"))
	d.field("Requests", pairs(t.GetRequests()))
	d.field("Image", t.GetImage())
	d.field("Status", taskStatus(t)+" ("+t.GetCause()+")")
	d.field("Class", t.GetFailureClass())
	d.field("Reason", t.GetReason())
	d.field("Restarts", restarts(t))
	d.field("Incident", t.GetIncidentId())
	d.field("Exit code", exitCode(t))
	d.field("Message", strings.Split(t.GetMessage(), "\n")...)
	d.field("First seen", toTheSecond(t.GetFirstReportedAt()))
	d.field("Placed", toTheSecond(t.GetPlacedAt()))
	d.field("Started", toTheSecond(t.GetStartedAt()))
	d.field("Deleted", toTheSecond(t.GetDeletionBeganAt()))
	d.field("Finished", toTheSecond(t.GetFinishedAt()))
}
