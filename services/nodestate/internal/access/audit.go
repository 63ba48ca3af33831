package access

import (
	"context"
	"math"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/server/paging"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
)

// OpenAuditEntry records a change that api is about to try.
func (s *Server) OpenAuditEntry(ctx context.Context, req *musterv1.OpenAuditEntryRequest) (*musterv1.OpenAuditEntryResponse, error) {
	e := req.GetEntry()
	entry := database.OneRow(func(row *database.Row) {
		row.Text("caller", e.GetCaller())
		row.Text("role", e.GetRole())
		row.Text("action", e.GetAction())
		row.Text("backend", e.GetBackend())
		row.Text("request", e.GetRequest())
	})
	resp := &musterv1.OpenAuditEntryResponse{}
	err := s.DB.QueryRow(ctx, `INSERT INTO nodestate.audit_log {values} RETURNING id`, entry).Scan(&resp.Id)
	return resp, service.Unavailable(err)
}

// CloseAuditEntry records the change's outcome, which is then final.
func (s *Server) CloseAuditEntry(ctx context.Context, req *musterv1.CloseAuditEntryRequest) (*musterv1.CloseAuditEntryResponse, error) {
	_, err := s.DB.Exec(ctx, `UPDATE nodestate.audit_log SET outcome = @outcome, error = @error WHERE id = @id AND outcome = 'PENDING'`,
		database.Args{"id": req.GetId(), "outcome": req.GetOutcome(), "error": req.GetError()})
	return &musterv1.CloseAuditEntryResponse{}, service.Unavailable(err)
}

func auditColumns(e *musterv1.AuditEntry) database.Columns {
	return database.Columns{
		"id":       &e.Id,
		"asked_at": database.TimestampInto(&e.Time),
		"caller":   &e.Caller,
		"role":     &e.Role,
		"action":   &e.Action,
		"backend":  &e.Backend,
		"request":  &e.Request,
		"outcome":  &e.Outcome,
		"error":    &e.Error,
	}
}

// ListAuditEntries returns a page of the audit log, newest first.
func (s *Server) ListAuditEntries(ctx context.Context, req *musterv1.ListAuditEntriesRequest) (*musterv1.ListAuditEntriesResponse, error) {
	page, err := paging.New[*musterv1.AuditEntry]("audit", 1, req)
	if err != nil {
		return nil, err
	}
	belowID := int64(math.MaxInt64)
	if page.After != nil {
		belowID, err = strconv.ParseInt(page.After[0], 10, 64)
		if err != nil {
			return nil, paging.ErrBadToken
		}
	}
	if since := req.GetSince(); since != nil && !since.IsValid() {
		return nil, status.Error(codes.InvalidArgument, "since is not a time from the year 1 to 9999")
	}

	// Entries can be large, so they are scanned one at a time until the page is full. rows.Err returns the query's error.
	rows, _ := s.DB.Query(ctx, `
		SELECT `+auditColumns(&musterv1.AuditEntry{}).List()+` FROM nodestate.audit_log
		WHERE id < @below_id AND @backend IN ('', backend) AND strpos(caller, @caller) > 0 AND asked_at >= @since
		ORDER BY id DESC LIMIT @limit`,
		database.Args{
			"below_id": belowID,
			"backend":  safetext.Clean(req.GetBackend()),
			"caller":   safetext.Clean(req.GetCaller()),
			"since":    req.GetSince().AsTime(),
			"limit":    page.Limit(),
		})
	defer rows.Close()
	for rows.Next() {
		entry := &musterv1.AuditEntry{}
		if err := auditColumns(entry).Scan(rows); err != nil {
			return nil, service.Unavailable(err)
		}
		if !page.Add(entry, strconv.FormatInt(entry.GetId(), 10)) {
			break
		}
	}
	return &musterv1.ListAuditEntriesResponse{Entries: page.Items, NextPageToken: page.Next}, service.Unavailable(rows.Err())
}
