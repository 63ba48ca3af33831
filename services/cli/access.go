package cli

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/settings"
)

func accessCommands() []*cobra.Command {
	return []*cobra.Command{tokensCommand(), auditCommand(), whoamiCommand()}
}

func whoamiCommand() *cobra.Command {
	var (
		api    client
		output format
	)
	cmd := &cobra.Command{
		Use: "whoami", Short: "Show who your token makes you, and your role", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			type caller = musterv1.GetCallerResponse
			me := &caller{}
			if err := api.get(cmd.Context(), "/v1/whoami", &musterv1.GetCallerRequest{}, me); err != nil {
				return err
			}
			return listing[*caller]{whole: me, rows: []*caller{me}, table: []column[*caller]{
				{"name", (*caller).GetName},
				{"role", (*caller).GetRole},
				{"backend", (*caller).GetBackend},
				{"expires_at", func(c *caller) string { return toTheSecond(c.GetExpiresAt()) }},
			}}.print(cmd, output)
		},
	}
	api.bind(cmd.Flags())
	output.bind(cmd.Flags())
	return cmd
}

func toTheSecond(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}

type auditEntry = musterv1.AuditEntry

var auditColumns = []column[*auditEntry]{
	{"id", func(e *auditEntry) string { return strconv.FormatInt(e.GetId(), 10) }},
	{"time", func(e *auditEntry) string { return toTheSecond(e.GetTime()) }},
	{"caller", (*auditEntry).GetCaller},
	{"role", (*auditEntry).GetRole},
	{"action", (*auditEntry).GetAction},
	{"outcome", (*auditEntry).GetOutcome},
	{"request", (*auditEntry).GetRequest},
	{"error", (*auditEntry).GetError},
}

func auditCommand() *cobra.Command {
	var (
		api    client
		output format
		since  time.Duration
		limit  int
		req    = &musterv1.ListAuditEntriesRequest{}
	)
	cmd := &cobra.Command{
		Use: "audit", Short: "List who changed what, newest first", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if since > 0 {
				req.Since = timestamppb.New(time.Now().Add(-since))
			}
			var all musterv1.ListAuditEntriesResponse
			for more := true; more && len(all.GetEntries()) < limit; more = all.GetNextPageToken() != "" {
				var page musterv1.ListAuditEntriesResponse
				req.PageToken, req.PageSize = all.GetNextPageToken(), int32(limit-len(all.GetEntries()))
				if err := api.get(cmd.Context(), "/v1/audit", req, &page); err != nil {
					return err
				}
				all.Entries, all.NextPageToken = append(all.Entries, page.GetEntries()...), page.GetNextPageToken()
			}
			err := listing[*auditEntry]{whole: &all, rows: all.GetEntries(), table: auditColumns, empty: "No changes."}.print(cmd, output)
			if all.GetNextPageToken() != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "These are the newest %d; raise --limit for more.\n", limit)
			}
			return err
		},
	}
	flags := cmd.Flags()
	api.bind(flags)
	output.bind(flags)
	flags.StringVarP(&req.Backend, "backend", "b", "", "only changes to this backend")
	flags.StringVar(&req.Caller, "caller", "", "only callers whose name contains this")
	settings.Duration(flags, &since, "since", 0, "only changes within this time, such as 7d")
	settings.Int(flags, &limit, "limit", 100, 1, math.MaxInt32, "most entries to list")
	return cmd
}
