package cli

import (
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
)

func descriptionsCommand() *cobra.Command {
	var (
		api    client
		output format
		req    = &musterv1.ListDescriptionsRequest{}
	)
	type state = *musterv1.DescriptionState
	cmd := &cobra.Command{
		Use: "descriptions", Short: "List the facts that have been given about nodes and clusters", Args: cobra.NoArgs,
		Long: "List the facts that have been given about nodes and clusters. `muster apply -f` changes them.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := allPages(func(token string) ([]state, string, error) {
				var resp musterv1.ListDescriptionsResponse
				req.PageToken = token
				err := api.get(cmd.Context(), "/v1/descriptions", req, &resp)
				return resp.GetDescriptions(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[state]{whole: &musterv1.ListDescriptionsResponse{Descriptions: all}, rows: all, empty: "No descriptions.", table: []column[state]{
				{"name", func(d state) string { return d.GetDescription().GetName() }},
				{"by", state.GetBy},
				{"age", func(d state) string { return age(d.GetTime()) }},
				{"facts", func(d state) string {
					return strings.ReplaceAll(strings.Join(factsOf(d.GetDescription()), ", "), "facts.", "")
				}},
			}}.print(cmd, output)
		},
	}
	api.bind(cmd.Flags())
	output.bind(cmd.Flags())
	cmd.Flags().StringVarP(&req.Backend, "backend", "b", "", "only this backend's, and its nodes'")
	return cmd
}
