package appcmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/output"
)

func copiesCommand(api *apiclient.Client) *cobra.Command {
	var (
		format output.Format
		node   string
	)
	cmd := &cobra.Command{
		Use:   "copies [NAME]",
		Short: "Show what nodes should run beside what they do",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			all, err := listCopies(cmd.Context(), api, cmp.Or(args...), node)
			if err != nil {
				return err
			}
			return output.Listing[*musterv1.Copy]{
				Message: &musterv1.ListCopiesResponse{Copies: all},
				Rows:    all,
				Table:   copyTable,
				Empty:   "No copies.",
			}.Print(cmd, format)
		},
	}
	format.Bind(cmd.Flags())
	cmd.Flags().StringVar(&node, "node", "", "only those of this BACKEND/HOSTNAME")
	return cmd
}

func listCopies(ctx context.Context, api *apiclient.Client, application, node string) ([]*musterv1.Copy, error) {
	req := &musterv1.ListCopiesRequest{Application: application, Node: node, PageSize: 5000}
	return apiclient.All(ctx, api, "/v1/copies", req, (*musterv1.ListCopiesResponse).GetCopies)
}

var copyTable = []output.Column[*musterv1.Copy]{
	output.Col("application", (*musterv1.Copy).GetApplication),
	output.Col("component", (*musterv1.Copy).GetComponent),
	output.Col("node", (*musterv1.Copy).GetNode),
	output.Col("version", func(c *musterv1.Copy) string { return fmt.Sprint(c.GetVersion()) }),
	output.Col("desired", (*musterv1.Copy).GetDesired),
	output.Col("actual", (*musterv1.Copy).GetActual),
	output.Col("restarts", func(c *musterv1.Copy) string { return fmt.Sprint(c.GetRestarts()) }),
	output.Col("job", (*musterv1.Copy).GetJobId),
	output.Col("reason", (*musterv1.Copy).GetReason),
}
