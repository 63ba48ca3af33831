package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/storage/database"
)

// ErrUnknownToken is RevokeToken's error for an id that was never issued.
var ErrUnknownToken = errors.New("no token has this id")

const (
	tokenColumns = `id, name, role, backend, created_at, created_by, expires_at, revoked_at, sha256`
	tokenEnd     = `coalesce(least(expires_at, revoked_at), 'infinity')`
	// Tokens that ended lately stay listed, so that their holders are told why, even in an outage.
	recentTokens = ` FROM nodestate.tokens WHERE ` + tokenEnd + ` > now() - interval '30 days'`
)

func queryTokens(ctx context.Context, q database.Querier, sql string, args ...any) ([]*musterv1.HashedToken, error) {
	rows, _ := q.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*musterv1.HashedToken, error) {
		var created, expires, revoked time.Time
		t := &musterv1.Token{}
		hashed := &musterv1.HashedToken{Token: t}
		err := row.Scan(&t.Id, &t.Name, &t.Role, &t.Backend, database.TimeInto(&created), &t.CreatedBy,
			database.TimeInto(&expires), database.TimeInto(&revoked), &hashed.Sha256)
		t.CreatedAt, t.ExpiresAt, t.RevokedAt = times.ToProto(created), times.ToProto(expires), times.ToProto(revoked)
		return hashed, err
	})
}

func oneToken(tokens []*musterv1.HashedToken, err error) (*musterv1.Token, error) {
	if err != nil {
		return nil, err
	}
	if len(tokens) == 0 {
		return nil, ErrUnknownToken
	}
	return tokens[0].GetToken(), nil
}

// CreateToken stores a token's hash. A lifetime of zero is for ever.
func CreateToken(ctx context.Context, q database.Querier, t *musterv1.Token, hash []byte, lifetime time.Duration) (*musterv1.Token, error) {
	return oneToken(queryTokens(ctx, q, `
		INSERT INTO nodestate.tokens (id, sha256, name, role, backend, created_by, expires_at)
		VALUES ($1, $2, $3, $4, $5, $6, now() + nullif($7::interval, '0')) RETURNING `+tokenColumns,
		t.GetId(), hash, t.GetName(), t.GetRole(), t.GetBackend(), t.GetCreatedBy(), lifetime))
}

// RevokeToken can be repeated; the first time stands.
func RevokeToken(ctx context.Context, q database.Querier, id string) (*musterv1.Token, error) {
	return oneToken(queryTokens(ctx, q, `UPDATE nodestate.tokens SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1 RETURNING `+tokenColumns, id))
}

// ListTokens returns a page, whose token is the last id on it.
func ListTokens(ctx context.Context, q database.Querier, req *musterv1.ListTokensRequest) (*musterv1.ListTokensResponse, error) {
	size := max(1, int(req.GetPageSize()))
	rows, err := queryTokens(ctx, q, `
		SELECT `+tokenColumns+` FROM nodestate.tokens
		WHERE id > $1 AND $2 IN ('', backend) AND ($3 OR `+tokenEnd+` > now()) ORDER BY id LIMIT $4`,
		safetext.Clean(req.GetPageToken()), safetext.Clean(req.GetBackend()), req.GetIncludeEnded(), size+1)
	page := &musterv1.ListTokensResponse{Tokens: xslices.Map(rows[:min(size, len(rows))], (*musterv1.HashedToken).GetToken)}
	if len(rows) > size {
		page.NextPageToken = page.GetTokens()[size-1].GetId()
	}
	return page, err
}

// TokenHashes lists what tokens are checked against, unless the list still has the digest known.
func TokenHashes(ctx context.Context, q database.Querier, known string) (*musterv1.GetTokenHashesResponse, error) {
	// The digest is read first, so a change between the two statements is only sent twice.
	resp := &musterv1.GetTokenHashesResponse{}
	err := q.QueryRow(ctx, `
		SELECT encode(sha256(convert_to(coalesce(string_agg(concat(id, expires_at, '/', revoked_at), ',' ORDER BY id), ''), 'UTF8')), 'hex')`+
		recentTokens).Scan(&resp.Digest)
	if err == nil && resp.GetDigest() != known {
		resp.Tokens, err = queryTokens(ctx, q, `SELECT `+tokenColumns+recentTokens)
	}
	return resp, err
}

// AddBackend lists a backend that has yet to be heard from.
func AddBackend(ctx context.Context, q database.Querier, backend string) (existed bool, err error) {
	added, err := q.Exec(ctx, `INSERT INTO nodestate.backends (name, online, last_heard_at) VALUES ($1, false, 'epoch') ON CONFLICT DO NOTHING`, backend)
	return added.RowsAffected() == 0, err
}
