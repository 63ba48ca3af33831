package store

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/storage/database"
)

// maxAuditPageBytes keeps a page within what gRPC clients accept by default.
const maxAuditPageBytes = 3 << 20

// OpenAuditEntry records a change that is about to be tried.
func OpenAuditEntry(ctx context.Context, q database.Querier, e *musterv1.AuditEntry) (id int64, err error) {
	err = q.QueryRow(ctx, `INSERT INTO nodestate.audit_log (caller, role, action, backend, request) VALUES ($1, $2, $3, $4, $5) RETURNING id`,
		e.GetCaller(), e.GetRole(), e.GetAction(), e.GetBackend(), e.GetRequest()).Scan(&id)
	return id, err
}

// CloseAuditEntry records the outcome, which is then final.
func CloseAuditEntry(ctx context.Context, q database.Querier, req *musterv1.CloseAuditEntryRequest) error {
	_, err := q.Exec(ctx, `UPDATE nodestate.audit_log SET outcome = $2, error = $3 WHERE id = $1 AND outcome = 'PENDING'`,
		req.GetId(), req.GetOutcome(), req.GetError())
	return err
}

// ListAuditEntries returns a page of the entries below an id, newest first. Its token is the last id on it.
func ListAuditEntries(ctx context.Context, q database.Querier, req *musterv1.ListAuditEntriesRequest, below int64) (*musterv1.ListAuditEntriesResponse, error) {
	size := max(1, int(req.GetPageSize()))
	rows, _ := q.Query(ctx, `
		SELECT id, asked_at, caller, role, action, backend, request, outcome, error FROM nodestate.audit_log
		WHERE id < $1 AND $2 IN ('', backend) AND strpos(caller, $3) > 0 AND asked_at >= $4 ORDER BY id DESC LIMIT $5`,
		below, safetext.Clean(req.GetBackend()), safetext.Clean(req.GetCaller()), req.GetSince().AsTime(), size+1)
	defer rows.Close()
	page := &musterv1.ListAuditEntriesResponse{}
	for bytes := 0; rows.Next(); {
		var asked time.Time
		e := &musterv1.AuditEntry{}
		if err := rows.Scan(&e.Id, &asked, &e.Caller, &e.Role, &e.Action, &e.Backend, &e.Request, &e.Outcome, &e.Error); err != nil {
			return nil, err
		}
		e.Time = times.ToProto(asked)
		if bytes += proto.Size(e); len(page.GetEntries()) == size || bytes > maxAuditPageBytes {
			page.NextPageToken = strconv.FormatInt(below, 10)
			break
		}
		page.Entries, below = append(page.Entries, e), e.GetId()
	}
	return page, rows.Err()
}
