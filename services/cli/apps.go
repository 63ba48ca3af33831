package cli

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
)

type application = *musterv1.ApplicationState

func appPath(name string, rest ...string) string {
	return strings.Join(append([]string{"/v1/applications", url.PathEscape(name)}, rest...), "/")
}

var appTable = []column[application]{
	{"name", func(a application) string { return a.GetApplication().GetName() }},
	{"version", func(a application) string { return fmt.Sprint(a.GetVersion()) }},
	{"state", application.GetState},
	{"ready", func(a application) string {
		var ready, desired int32
		for _, c := range a.GetComponents() {
			ready, desired = ready+c.GetReady(), desired+c.GetDesired()
		}
		return fmt.Sprint(ready, " of ", desired)
	}},
	{"reason", application.GetReason},
}

var copyTable = []column[*musterv1.Copy]{
	{"application", (*musterv1.Copy).GetApplication},
	{"component", (*musterv1.Copy).GetComponent},
	{"node", (*musterv1.Copy).GetNode},
	{"version", func(c *musterv1.Copy) string { return fmt.Sprint(c.GetVersion()) }},
	{"desired", (*musterv1.Copy).GetDesired},
	{"actual", (*musterv1.Copy).GetActual},
	{"restarts", func(c *musterv1.Copy) string { return fmt.Sprint(c.GetRestarts()) }},
	{"job", (*musterv1.Copy).GetJobId},
	{"reason", (*musterv1.Copy).GetReason},
}

func appsCommand() *cobra.Command {
	var (
		api    client
		output format
		watch  bool
	)
	cmd := &cobra.Command{
		Use: "apps", Aliases: []string{"app"}, Short: "List and manage long-running applications", Args: cobra.NoArgs,
		Long: "List and manage long-running applications. `muster apply -f` creates and changes them, and submits plans.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if watch {
				return api.watchApps(cmd, &liveListing[application]{out: cmd.OutOrStdout(), format: output, table: appTable, csv: appTable})
			}
			all, err := api.listApps(cmd.Context())
			if err != nil {
				return err
			}
			return listing[application]{whole: &musterv1.ListApplicationsResponse{Applications: all}, rows: all, table: appTable, empty: "No applications."}.print(cmd, output)
		},
	}
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.Flags())
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on to print each application that changes")
	back := &musterv1.RollBackApplicationRequest{}
	rollback := change("rollback NAME", "Apply an earlier version again", nil, func(cmd *cobra.Command, args []string) (string, error) {
		var resp musterv1.RollBackApplicationResponse
		err := api.post(cmd.Context(), appPath(args[0], "rollback"), back, &resp)
		return fmt.Sprintf("%s is rolling back, as version %d.", args[0], resp.GetVersion()), err
	})
	rollback.Flags().Int32Var(&back.ToVersion, "to", 0, "which version; by default the one before the newest")
	remove := change("delete NAME", "Remove an application from every node", nil, func(cmd *cobra.Command, args []string) (string, error) {
		return args[0] + " is being removed from its nodes.",
			api.post(cmd.Context(), appPath(args[0], "delete"), &musterv1.DeleteApplicationRequest{}, &musterv1.DeleteApplicationResponse{})
	})
	for _, about := range []*cobra.Command{describeAppCommand(&api), waitForAppCommand(&api), rollback, remove} {
		about.Args, about.ValidArgsFunction = cobra.ExactArgs(1), completing(api.appNames)
		cmd.AddCommand(about)
	}
	cmd.AddCommand(copiesCommand(&api))
	return cmd
}

func (c *client) listApps(ctx context.Context) ([]application, error) {
	return allPages(func(token string) ([]application, string, error) {
		var resp musterv1.ListApplicationsResponse
		err := c.get(ctx, "/v1/applications", &musterv1.ListApplicationsRequest{PageToken: token}, &resp)
		return resp.GetApplications(), resp.GetNextPageToken(), err
	})
}

func (c *client) appNames(ctx context.Context, _ string) (names []string, err error) {
	all, err := c.listApps(ctx)
	for _, a := range all {
		names = append(names, a.GetApplication().GetName())
	}
	return names, err
}

func (c *client) watchApps(cmd *cobra.Command, live *liveListing[application]) error {
	begin := func() error {
		all, err := c.listApps(cmd.Context())
		if err != nil {
			return err
		}
		return live.print(all)
	}
	return followChanges(cmd, c, "/v1/watch/applications", &musterv1.WatchApplicationsRequest{}, begin, func(resp *musterv1.WatchApplicationsResponse) error {
		var states []application
		for _, change := range resp.GetChanges() {
			if states = append(states, change.GetState()); change.GetKind() == "removed" {
				change.State.State, change.State.Reason = "deleted", ""
			}
		}
		return live.print(states)
	})
}

func (c *client) listCopies(ctx context.Context, req *musterv1.ListCopiesRequest) ([]*musterv1.Copy, error) {
	return allPages(func(token string) ([]*musterv1.Copy, string, error) {
		var resp musterv1.ListCopiesResponse
		req.PageSize, req.PageToken = 5000, token
		err := c.get(ctx, "/v1/copies", req, &resp)
		return resp.GetCopies(), resp.GetNextPageToken(), err
	})
}

func copiesCommand(api *client) *cobra.Command {
	var (
		output format
		req    = &musterv1.ListCopiesRequest{}
	)
	cmd := &cobra.Command{Use: "copies [NAME]", Short: "Show what nodes should run beside what they do", Args: cobra.MaximumNArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
		req.Application = append(args, "")[0]
		all, err := api.listCopies(cmd.Context(), req)
		if err != nil {
			return err
		}
		return listing[*musterv1.Copy]{whole: &musterv1.ListCopiesResponse{Copies: all}, rows: all, table: copyTable, empty: "No copies."}.print(cmd, output)
	}}
	output.bind(cmd.Flags())
	cmd.Flags().StringVar(&req.Node, "node", "", "only those of this BACKEND/HOSTNAME")
	return cmd
}

func describeAppCommand(api *client) *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "describe NAME", Short: "Show an application, its copies, plans and versions", RunE: func(cmd *cobra.Command, args []string) error {
		var resp musterv1.GetApplicationResponse
		if err := api.get(cmd.Context(), appPath(args[0]), &musterv1.GetApplicationRequest{}, &resp); err != nil {
			return err
		}
		if output != "table" {
			return listing[application]{whole: &resp, rows: []application{resp.GetState()}, table: appTable}.print(cmd, output)
		}
		copies, err := api.listCopies(cmd.Context(), &musterv1.ListCopiesRequest{Application: args[0]})
		if err != nil {
			return err
		}
		d := &description{out: cmd.OutOrStdout()}
		for _, c := range appTable {
			d.field(strings.ToUpper(c.name[:1])+c.name[1:], c.value(resp.GetState()))
		}
		d.field("Spec", factsOf(resp.GetState().GetApplication())...)
		describeRows(d, "Copies", copyTable[1:], copies)
		describePlans(d, resp.GetPlans())
		type version = *musterv1.ApplicationVersion
		describeRows(d, "Versions", []column[version]{
			{"version", func(v version) string { return fmt.Sprint(v.GetVersion()) }},
			{"age", func(v version) string { return age(v.GetTime()) }}, {"by", version.GetBy}, {"cause", version.GetCause},
		}, resp.GetVersions())
		return d.err
	}}
	output.bind(cmd.Flags())
	return cmd
}

func describePlans(d *description, plans []*musterv1.PlanState) {
	var rows [][4]string
	for _, p := range plans {
		for i, a := range p.GetPlan().GetActions() {
			nodes := strings.TrimSuffix(strings.TrimPrefix(a.GetFrom()+" -> "+a.GetTo(), " -> "), " -> ")
			rows = append(rows, [4]string{
				p.GetPlan().GetName() + " (" + p.GetState() + ")", strings.TrimSpace(a.GetDo() + " " + a.GetComponent() + " " + nodes),
				p.GetActions()[i].GetState(), p.GetActions()[i].GetReason(),
			})
		}
	}
	var columns []column[[4]string]
	for i, name := range []string{"plan", "action", "state", "reason"} {
		columns = append(columns, column[[4]string]{name, func(row [4]string) string { return row[i] }})
	}
	describeRows(d, "Plans", columns, rows)
}

func waitForAppCommand(api *client) *cobra.Command {
	return &cobra.Command{Use: "wait NAME", Short: "Wait until an application has stopped changing, and fail unless it is ready", RunE: func(cmd *cobra.Command, args []string) error {
		var resp musterv1.GetApplicationResponse
		if err := poll(cmd.Context(), func() (bool, error) {
			proto.Reset(&resp)
			err := persist(cmd.Context(), func() error {
				return api.get(cmd.Context(), appPath(args[0]), &musterv1.GetApplicationRequest{}, &resp)
			})
			return resp.GetState().GetState() != "changing", err
		}); err != nil {
			return err
		}
		if state := resp.GetState(); state.GetState() != "ready" {
			return fmt.Errorf("%s is %s: %s", args[0], state.GetState(), command.Printable(state.GetReason()))
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s is ready at version %d.\n", args[0], resp.GetState().GetVersion())
		return err
	}}
}
