package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
)

func (c *client) flaggedNodes(ctx context.Context, backend string) ([]*musterv1.FlaggedNode, error) {
	return allPages(func(token string) ([]*musterv1.FlaggedNode, string, error) {
		var resp musterv1.ListFlaggedNodesResponse
		err := c.get(ctx, "/v1/flagged-nodes", &musterv1.ListFlaggedNodesRequest{Backend: backend, PageToken: token}, &resp)
		return resp.GetNodes(), resp.GetNextPageToken(), err
	})
}

func flaggedNodesCommand() *cobra.Command {
	var (
		api     client
		output  format
		backend string
	)
	cmd := &cobra.Command{
		Use: "flagged", Short: "List nodes that keep dropping out, or fail several workflows", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			nodes, err := api.flaggedNodes(cmd.Context(), backend)
			if err != nil {
				return err
			}
			return listing[*musterv1.FlaggedNode]{
				whole: &musterv1.ListFlaggedNodesResponse{Nodes: nodes}, rows: nodes, table: flaggedNodeTable, empty: "No node is flagged.",
			}.print(cmd, output)
		},
	}
	api.bind(cmd.Flags())
	output.bind(cmd.Flags())
	cmd.Flags().StringVarP(&backend, "backend", "b", "", "only this backend's nodes")
	return cmd
}

var flaggedNodeTable = []column[*musterv1.FlaggedNode]{
	{"backend", (*musterv1.FlaggedNode).GetBackend},
	{"hostname", (*musterv1.FlaggedNode).GetHostname},
	{"flagged_at", func(n *musterv1.FlaggedNode) string { return toTheSecond(n.GetFlaggedAt()) }},
	{"quarantine", (*musterv1.FlaggedNode).GetQuarantine},
	{"reason", (*musterv1.FlaggedNode).GetReason},
}

func unflagCommand() *cobra.Command {
	var api client
	cmd := change("unflag [BACKEND/]NODE", "Clear a node's flag, forgiving its failures so far, and end its quarantine", cobra.ExactArgs(1),
		func(cmd *cobra.Command, args []string) (string, error) {
			node, err := api.findNode(cmd.Context(), args[0])
			if node == nil {
				return "", cmp.Or(err, noSuchNode(args[0]))
			}
			var resp musterv1.ClearNodeFlagResponse
			err = api.post(cmd.Context(), backendPath(node.GetBackend(), "nodes", node.GetHostname(), "clear-flag"), &musterv1.ClearNodeFlagRequest{}, &resp)
			if resp.GetUncordoned() {
				return fmt.Sprintf("Cleared the flag of %s, and uncordoned it.", nodeName(node)), err
			}
			return fmt.Sprintf("Cleared the flag of %s.", nodeName(node)), err
		})
	cmd.ValidArgsFunction = completing(func(ctx context.Context, typed string) ([]string, error) {
		nodes, err := api.flaggedNodes(ctx, "")
		return xslices.Map(nodes, func(n *musterv1.FlaggedNode) string { return qualifiedAs(typed, n.GetBackend(), n.GetHostname()) }), err
	})
	api.bind(cmd.Flags())
	return cmd
}
