package cli

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
)

func backendPath(segments ...string) string {
	path := "/v1/backends"
	for _, s := range segments {
		path += "/" + url.PathEscape(s)
	}
	return path
}

func backendsCommand() *cobra.Command {
	var (
		api    client
		output format
		req    = &musterv1.ListBackendsRequest{}
	)
	cmd := &cobra.Command{
		Use: "backends", Aliases: []string{"backend"}, Short: "List clusters and what is wrong with them; manage them", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var warnings []string
			backends, err := allPages(func(token string) ([]*musterv1.Backend, string, error) {
				var resp musterv1.ListBackendsResponse
				req.PageToken = token
				err := api.get(cmd.Context(), backendPath(), req, &resp)
				warnings = resp.GetWarnings()
				return resp.GetBackends(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			err = listing[*musterv1.Backend]{
				whole: &musterv1.ListBackendsResponse{Backends: backends, Warnings: warnings}, rows: backends, table: backendTable, csv: backendCSV, empty: "No backends.",
			}.print(cmd, output)
			if output == "table" {
				printWarnings(cmd, warnings, backends)
			}
			return err
		},
	}
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.Flags())
	cmd.Flags().StringVarP(&req.Backend, "backend", "b", "", "only this backend")
	cmd.Flags().BoolVar(&req.IncludeRetired, "include-retired", false, "list retired backends too")
	cmd.AddCommand(addBackendCommand(&api), agentLogsCommand(&api), rulesCommand(&api), setRulesCommand(&api),
		confirmInventoryCommand(&api), dropInventoryCommand(&api), acceptClusterCommand(&api), retireCommand(&api))
	return cmd
}

func printWarnings(cmd *cobra.Command, warnings []string, backends []*musterv1.Backend) {
	for _, b := range backends {
		for _, warning := range b.GetWarnings() {
			warnings = append(warnings, b.GetName()+": "+warning)
		}
	}
	if len(warnings) > 0 {
		fmt.Fprintln(cmd.OutOrStdout())
	}
	for _, warning := range warnings {
		fmt.Fprintln(cmd.OutOrStdout(), command.Printable(warning))
	}
}

func (c *client) backend(ctx context.Context, name string) (*musterv1.Backend, error) {
	var resp musterv1.ListBackendsResponse
	if err := c.get(ctx, backendPath(), &musterv1.ListBackendsRequest{Backend: name, IncludeRetired: true}, &resp); err != nil {
		return nil, err
	}
	if name == "" || len(resp.GetBackends()) == 0 {
		return nil, &command.ExitError{Code: command.ExitNotFound, Err: fmt.Errorf("no backend is named %q; `muster backends` lists them", name)}
	}
	return resp.GetBackends()[0], nil
}

func count(n int32) string { return strconv.Itoa(int(n)) }

var backendTable = []column[*musterv1.Backend]{
	{"name", (*musterv1.Backend).GetName},
	{"status", backendStatus},
	{"heard", func(b *musterv1.Backend) string { return age(b.GetLastHeardAt()) }},
	{"available", func(b *musterv1.Backend) string { return count(b.GetAvailableNodes()) + "/" + count(b.GetNodes()) }},
	{"agent", (*musterv1.Backend).GetAgentVersion},
	{"skew", clockSkew},
	{"held_inventory", heldRemovals},
	{"stray_usage", func(b *musterv1.Backend) string { return count(b.GetUsageOnUnknownNodes().GetCount()) }},
	{"stray_tasks", func(b *musterv1.Backend) string { return count(b.GetTasksOnUnknownNodes().GetCount()) }},
}

var backendCSV = []column[*musterv1.Backend]{
	{"name", (*musterv1.Backend).GetName},
	{"status", backendStatus},
	{"last_heard_at", func(b *musterv1.Backend) string { return exactTime(b.GetLastHeardAt()) }},
	{"nodes", func(b *musterv1.Backend) string { return count(b.GetNodes()) }},
	{"available_nodes", func(b *musterv1.Backend) string { return count(b.GetAvailableNodes()) }},
	{"agent_version", (*musterv1.Backend).GetAgentVersion},
	{"clock_skew", clockSkew},
	{"warnings", func(b *musterv1.Backend) string { return strings.Join(b.GetWarnings(), " ") }},
}

func backendStatus(b *musterv1.Backend) string {
	switch {
	case b.GetRetiredAt() != nil:
		return "Retired"
	case b.GetOnline():
		return "Online"
	}
	return "Offline"
}

func clockSkew(b *musterv1.Backend) string {
	if b.GetClockSkew() == nil {
		return ""
	}
	return b.GetClockSkew().AsDuration().Round(100 * time.Millisecond).String()
}

func heldRemovals(b *musterv1.Backend) string {
	if held := b.GetHeldInventory(); held != nil {
		return "removes " + count(held.GetWouldRemove())
	}
	return ""
}

func agentLogsCommand(api *client) *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use: "logs BACKEND", Short: "Show what a backend's agents have logged to the gateway", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			logs, err := allPages(func(token string) ([]*musterv1.AgentLog, string, error) {
				var resp musterv1.ListAgentLogsResponse
				err := api.get(cmd.Context(), backendPath(args[0], "logs"), &musterv1.ListAgentLogsRequest{PageToken: token}, &resp)
				return resp.GetLogs(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[*musterv1.AgentLog]{
				whole: &musterv1.ListAgentLogsResponse{Logs: logs}, rows: logs, empty: "No logs.",
				table: []column[*musterv1.AgentLog]{
					{"time", func(l *musterv1.AgentLog) string { return exactTime(l.GetTime()) }},
					{"level", (*musterv1.AgentLog).GetLevel},
					{"workflow", (*musterv1.AgentLog).GetWorkflowUuid},
					{"text", (*musterv1.AgentLog).GetText},
				},
			}.print(cmd, output)
		},
	}
	output.bind(cmd.Flags())
	return cmd
}
