package cli

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/xslices"
)

func silencesCommand() *cobra.Command {
	var (
		api    client
		output format
		req    = &musterv1.ListSilencesRequest{}
	)
	list := func(ctx context.Context) ([]*musterv1.Silence, error) {
		return allPages(func(token string) ([]*musterv1.Silence, string, error) {
			var resp musterv1.ListSilencesResponse
			req.PageToken = token
			err := api.get(ctx, "/v1/silences", req, &resp)
			return resp.GetSilences(), resp.GetNextPageToken(), err
		})
	}
	cmd := &cobra.Command{
		Use: "silences", Aliases: []string{"silence"}, Short: "List times of maintenance, whose failures notify nobody", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			silences, err := list(cmd.Context())
			if err != nil {
				return err
			}
			return listing[*musterv1.Silence]{
				whole: &musterv1.ListSilencesResponse{Silences: silences}, rows: silences, table: silenceTable, empty: "No silences.",
			}.print(cmd, output)
		},
	}
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.Flags())
	cmd.Flags().StringVarP(&req.Backend, "backend", "b", "", "only this backend's silences")
	cmd.Flags().BoolVar(&req.IncludeEnded, "include-ended", false, "list those that have ended too")
	end := change("end ID", "End a silence now", cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) (string, error) {
		return "Ended " + args[0] + ".",
			api.post(cmd.Context(), "/v1/silences/"+url.PathEscape(args[0])+"/end", &musterv1.EndSilenceRequest{}, &musterv1.EndSilenceResponse{})
	})
	end.ValidArgsFunction = completing(func(ctx context.Context, _ string) ([]string, error) {
		silences, err := list(ctx)
		return xslices.Map(silences, (*musterv1.Silence).GetId), err
	})
	cmd.AddCommand(createSilenceCommand(&api), end)
	return cmd
}

func createSilenceCommand(api *client) *cobra.Command {
	var (
		lasts time.Duration
		start string
		req   = &musterv1.CreateSilenceRequest{}
	)
	cmd := change("create BACKEND[/NODE]", "Silence a backend, or one of its nodes", cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) (string, error) {
		req.Duration = durationpb.New(lasts)
		var ofNode bool
		if req.Backend, req.Node, ofNode = strings.Cut(args[0], "/"); ofNode && req.GetNode() == "" {
			return "", usageError("%q names no node; write BACKEND or BACKEND/NODE", args[0])
		}
		// A mistyped name, or a node's without its backend, would silence nothing.
		if _, err := api.backend(cmd.Context(), req.GetBackend()); err != nil {
			return "", err
		}
		if start != "" {
			at, err := time.Parse(time.RFC3339, start)
			if err != nil {
				return "", usageError("--start %q is not a time such as 2027-01-31T22:00:00Z", start)
			}
			req.StartsAt = timestamppb.New(at)
		}
		var resp musterv1.CreateSilenceResponse
		err := api.post(cmd.Context(), "/v1/silences", req, &resp)
		return fmt.Sprintf("Silence %s lasts until %s.", resp.GetSilence().GetId(), toTheSecond(resp.GetSilence().GetEndsAt())), err
	})
	cmd.ValidArgsFunction = completing(api.backendNames)
	cmd.Example = "  muster silences create prod --for 4h --reason 'driver upgrade'"
	settings.Duration(cmd.Flags(), &lasts, "for", time.Hour, "how long it lasts; at most 30d")
	cmd.Flags().StringVar(&start, "start", "", "when it starts, as RFC 3339 (default now)")
	cmd.Flags().StringVar(&req.Reason, "reason", "", "why; required")
	return cmd
}

var silenceTable = []column[*musterv1.Silence]{
	{"id", (*musterv1.Silence).GetId},
	{"backend", (*musterv1.Silence).GetBackend},
	{"node", (*musterv1.Silence).GetNode},
	{"starts_at", func(s *musterv1.Silence) string { return toTheSecond(s.GetStartsAt()) }},
	{"ends_at", func(s *musterv1.Silence) string { return toTheSecond(s.GetEndsAt()) }},
	{"created_by", (*musterv1.Silence).GetCreatedBy},
	{"reason", (*musterv1.Silence).GetReason},
}
