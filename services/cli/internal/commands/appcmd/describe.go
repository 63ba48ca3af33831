package appcmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/output"
)

func describeAppCommand(api *apiclient.Client) *cobra.Command {
	var format output.Format
	cmd := &cobra.Command{
		Use:   "describe NAME",
		Short: "Show an application, its copies, plans and versions",
		RunE: func(cmd *cobra.Command, args []string) error {
			var resp musterv1.GetApplicationResponse
			if err := api.Get(cmd.Context(), appPath(args[0]), &musterv1.GetApplicationRequest{}, &resp); err != nil {
				return err
			}
			if format != output.Table {
				return output.Listing[application]{
					Message: &resp,
					Rows:    []application{resp.GetState()},
					Table:   appTable,
				}.Print(cmd, format)
			}
			copies, err := listCopies(cmd.Context(), api, args[0], "")
			if err != nil {
				return err
			}
			page := output.NewPage(cmd)
			for _, c := range appTable {
				page.Field(strings.ToUpper(c.Name[:1])+c.Name[1:], c.Value(resp.GetState()))
			}
			page.Field("Spec", output.Flatten(resp.GetState().GetApplication())...)
			output.Section(page, "Copies", copyTable[1:], copies)
			describePlans(page, resp.GetPlans())
			type version = *musterv1.ApplicationVersion
			output.Section(page, "Versions", []output.Column[version]{
				output.Col("version", func(v version) string { return fmt.Sprint(v.GetVersion()) }),
				output.Col("age", func(v version) string { return output.Age(v.GetTime()) }),
				output.Col("by", version.GetBy),
				output.Col("cause", version.GetCause),
			}, resp.GetVersions())
			return page.Err()
		},
	}
	format.Bind(cmd.Flags())
	return cmd
}

// An actionRow is one action of a plan.
type actionRow struct {
	plan  *musterv1.PlanState
	index int
}

func describePlans(page *output.Page, plans []*musterv1.PlanState) {
	var rows []actionRow
	for _, plan := range plans {
		for i := range plan.GetPlan().GetActions() {
			rows = append(rows, actionRow{plan: plan, index: i})
		}
	}
	output.Section(page, "Plans", actionTable, rows)
}

var actionTable = []output.Column[actionRow]{
	output.Col("plan", func(r actionRow) string { return r.plan.GetPlan().GetName() + " (" + r.plan.GetState() + ")" }),
	output.Col("action", func(r actionRow) string {
		action := r.plan.GetPlan().GetActions()[r.index]
		nodes := strings.TrimSuffix(strings.TrimPrefix(action.GetFrom()+" -> "+action.GetTo(), " -> "), " -> ")
		return strings.TrimSpace(action.GetDo() + " " + action.GetComponent() + " " + nodes)
	}),
	output.Col("state", func(r actionRow) string { return r.plan.GetActions()[r.index].GetState() }),
	output.Col("reason", func(r actionRow) string { return r.plan.GetActions()[r.index].GetReason() }),
}
