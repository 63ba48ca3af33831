package cli

import (
	"fmt"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/settings"
)

func tokensCommand() *cobra.Command {
	var api client
	cmd := listTokensCommand(&api)
	cmd.Use, cmd.Aliases, cmd.Short = "tokens", []string{"token"}, "List, create and revoke tokens"
	api.bind(cmd.PersistentFlags())
	cmd.AddCommand(createTokenCommand(&api), listTokensCommand(&api), revokeTokenCommand(&api))
	return cmd
}

// An expiry is the value of --expires-in.
type expiry struct{ after time.Duration }

func (e *expiry) bind(flags *pflag.FlagSet) {
	settings.Duration(flags, &e.after, "expires-in", 0, "lifetime of the token, such as 90d; by default it never expires")
}

func (e *expiry) proto() *durationpb.Duration {
	if e.after == 0 {
		return nil
	}
	return durationpb.New(e.after)
}

var tokenColumns = []column[*musterv1.Token]{
	{"id", (*musterv1.Token).GetId},
	{"name", (*musterv1.Token).GetName},
	{"role", (*musterv1.Token).GetRole},
	{"backend", (*musterv1.Token).GetBackend},
	{"created_at", func(t *musterv1.Token) string { return toTheSecond(t.GetCreatedAt()) }},
	{"created_by", (*musterv1.Token).GetCreatedBy},
	{"expires_at", func(t *musterv1.Token) string { return toTheSecond(t.GetExpiresAt()) }},
	{"revoked_at", func(t *musterv1.Token) string { return toTheSecond(t.GetRevokedAt()) }},
}

func listTokensCommand(api *client) *cobra.Command {
	var (
		output format
		req    = &musterv1.ListTokensRequest{}
	)
	cmd := &cobra.Command{
		Use: "list", Short: "List tokens, without their secrets", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			tokens, err := allPages(func(page string) ([]*musterv1.Token, string, error) {
				var resp musterv1.ListTokensResponse
				req.PageToken = page
				err := api.get(cmd.Context(), "/v1/tokens", req, &resp)
				return resp.GetTokens(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[*musterv1.Token]{
				whole: &musterv1.ListTokensResponse{Tokens: tokens}, rows: tokens, table: tokenColumns, empty: "No tokens.",
			}.print(cmd, output)
		},
	}
	output.bind(cmd.Flags())
	cmd.Flags().StringVarP(&req.Backend, "backend", "b", "", "only this backend's agent tokens")
	cmd.Flags().BoolVar(&req.IncludeEnded, "include-ended", false, "list revoked and expired tokens too")
	return cmd
}

func createTokenCommand(api *client) *cobra.Command {
	var (
		role     auth.Role
		backend  string
		lifetime expiry
	)
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Issue a token, and print it this once", Args: cobra.ExactArgs(1),
		Example: "  muster tokens create grafana --role viewer > grafana.token\n  muster tokens create prod-2027 --role agent --backend prod",
		RunE: func(cmd *cobra.Command, args []string) error {
			var resp musterv1.CreateTokenResponse
			req := &musterv1.CreateTokenRequest{Name: args[0], Role: string(role), Backend: backend, ExpiresIn: lifetime.proto()}
			if err := api.post(cmd.Context(), "/v1/tokens", req, &resp); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Created %s token %s. It cannot be shown again.\n", role, resp.GetToken().GetId())
			_, err := fmt.Fprintln(cmd.OutOrStdout(), resp.GetSecret())
			return err
		},
	}
	settings.Choice(cmd.Flags(), &role, "role", auth.IssuedRoles, "what its holder may do")
	cmd.Flags().StringVarP(&backend, "backend", "b", "", "the backend that an agent token speaks for")
	lifetime.bind(cmd.Flags())
	return cmd
}

func revokeTokenCommand(api *client) *cobra.Command {
	return change("revoke ID", "End a token, given its id or the token itself, and its open streams", cobra.ExactArgs(1),
		func(cmd *cobra.Command, args []string) (string, error) {
			id, isSecret := auth.IDOf(args[0])
			if !isSecret {
				id = args[0]
			}
			var resp musterv1.RevokeTokenResponse
			err := api.post(cmd.Context(), "/v1/tokens/"+url.PathEscape(id)+"/revoke", &musterv1.RevokeTokenRequest{}, &resp)
			return fmt.Sprintf("Revoked the %s token %q.", resp.GetToken().GetRole(), resp.GetToken().GetName()), err
		})
}
