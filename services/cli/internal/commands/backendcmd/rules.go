package backendcmd

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/clierr"
	"example.com/muster/services/cli/internal/cmdutil"
	"example.com/muster/services/cli/internal/output"
)

func rulesCommand(api *apiclient.Client) *cobra.Command {
	var format output.Format
	cmd := &cobra.Command{
		Use:   "rules BACKEND",
		Short: "Show which node conditions leave a node available",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := api.FindBackend(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			rules := b.GetConditionRules()
			return output.Listing[string]{
				Message: &musterv1.SetConditionRulesResponse{Rules: rules},
				Rows:    slices.Sorted(maps.Keys(rules)),
				Table: []output.Column[string]{
					output.Col("condition", func(c string) string { return c }),
					output.Col("status", func(c string) string { return rules[c] }),
				},
			}.Print(cmd, format)
		},
	}
	format.Bind(cmd.Flags())
	return cmd
}

func setRulesCommand(api *apiclient.Client) *cobra.Command {
	req := &musterv1.SetConditionRulesRequest{Rules: map[string]string{}}
	cmd := &cobra.Command{
		Use:   "set-rules BACKEND [CONDITION=STATUS...]",
		Short: "Replace the rules for which node conditions leave a node available",
		Long: `Replace a backend's condition rules. Its agents get them within seconds.

CONDITION is a regular expression for the start of a condition's type, and STATUS one for the whole
of True, False or Unknown. A node is unavailable if one of its conditions is covered by rules and
none of them accepts its status. Ready=True always holds.`,
		Example: "  muster backends set-rules prod DiskPressure=False 'nvidia.com/=False|Unknown'",
		Args:    cobra.MinimumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			for _, rule := range args[1:] {
				condition, status, ok := strings.Cut(rule, "=")
				if _, twice := req.GetRules()[condition]; !ok || twice {
					return clierr.Usage("%q is not CONDITION=STATUS, or repeats a condition", rule)
				}
				req.Rules[condition] = status
			}
			return nil
		},
		RunE: cmdutil.RunAndPrint(func(cmd *cobra.Command, args []string) (string, error) {
			var resp musterv1.SetConditionRulesResponse
			err := api.Post(cmd.Context(), apiclient.BackendPath(args[0], "condition-rules"), req, &resp)
			return "The rules are now " + output.Pairs(resp.GetRules()), err
		}),
	}
	return cmd
}
