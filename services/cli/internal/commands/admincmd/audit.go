package admincmd

import (
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/output"
	"example.com/muster/services/internal/base/settings"
)

type auditEntry = musterv1.AuditEntry

var auditColumns = []output.Column[*auditEntry]{
	output.Col("id", func(e *auditEntry) string { return output.Int(e.GetId()) }),
	output.Col("time", func(e *auditEntry) string { return output.Time(e.GetTime()) }),
	output.Col("caller", (*auditEntry).GetCaller),
	output.Col("role", (*auditEntry).GetRole),
	output.Col("action", (*auditEntry).GetAction),
	output.Col("outcome", (*auditEntry).GetOutcome),
	output.Col("request", (*auditEntry).GetRequest),
	output.Col("error", (*auditEntry).GetError),
}

// Audit returns `muster audit`.
func Audit() *cobra.Command {
	var (
		api    apiclient.Client
		format output.Format
		since  time.Duration
		limit  int
		req    = &musterv1.ListAuditEntriesRequest{}
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who changed what, newest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if since > 0 {
				req.Since = timestamppb.New(time.Now().Add(-since))
			}
			entries, last, err := apiclient.List(cmd.Context(), &api,
				"/v1/audit", req, (*musterv1.ListAuditEntriesResponse).GetEntries, limit)
			if err != nil {
				return err
			}
			err = output.Listing[*auditEntry]{
				Message: &musterv1.ListAuditEntriesResponse{Entries: entries, NextPageToken: last.GetNextPageToken()},
				Rows:    entries,
				Table:   auditColumns,
				Empty:   "No changes.",
			}.Print(cmd, format)
			if last.GetNextPageToken() != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "These are the newest %d; raise --limit for more.\n", limit)
			}
			return err
		},
	}
	flags := cmd.Flags()
	api.Bind(flags)
	format.Bind(flags)
	flags.StringVarP(&req.Backend, "backend", "b", "", "only changes to this backend")
	flags.StringVar(&req.Caller, "caller", "", "only callers whose name contains this")
	settings.Duration(flags, &since, "since", 0, "only changes within this time, such as 7d")
	settings.Int(flags, &limit, "limit", 100, 1, math.MaxInt32, "most entries to list")
	return cmd
}
