package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/store"
)

func checkToken(req *musterv1.CreateTokenRequest) error {
	role, backend, lifetime := auth.Role(req.GetRole()), req.GetBackend(), req.GetExpiresIn()
	switch {
	case !slices.Contains(auth.IssuedRoles, role):
		return fmt.Errorf("role %.32q is not one of %v", role, auth.IssuedRoles)
	case lifetime != nil && lifetime.AsDuration().Seconds() < 1:
		return errors.New("expires_in must be at least a second, or unset for never")
	case role != auth.Agent && backend != "":
		return errors.New("only an agent token is bound to a backend")
	case role != auth.Agent:
		return report.CheckName("name", req.GetName())
	case strings.ContainsFunc(backend, func(r rune) bool { return r < ' ' || r > '~' }) || backend != strings.TrimSpace(backend):
		return fmt.Errorf("backend %.253q must be printable ASCII with no space at either end, as agents send it in a header", backend)
	}
	return cmp.Or(report.CheckName("an agent token's backend", backend), report.CheckName("name", cmp.Or(req.GetName(), backend)))
}

func issue(ctx context.Context, q database.Querier, req *musterv1.CreateTokenRequest) (token *musterv1.Token, secret string, err error) {
	id, secret := auth.NewToken()
	token, err = store.CreateToken(ctx, q, &musterv1.Token{
		Id: id, Name: auth.Redact(cmp.Or(req.GetName(), req.GetBackend())), Role: req.GetRole(), Backend: req.GetBackend(),
		CreatedBy: safetext.Clean(auth.CallerOf(ctx).Name),
	}, auth.Hash(secret), req.GetExpiresIn().AsDuration())
	return token, secret, err
}

// CreateToken issues a token.
func (s *Server) CreateToken(ctx context.Context, req *musterv1.CreateTokenRequest) (*musterv1.CreateTokenResponse, error) {
	if err := checkToken(req); err != nil {
		return nil, service.Invalid(err)
	}
	token, secret, err := issue(ctx, s.Outbox.DB, req)
	return &musterv1.CreateTokenResponse{Token: token, Secret: secret}, service.Unavailable(err)
}

// AddBackend lists a backend and issues its agent's token.
func (s *Server) AddBackend(ctx context.Context, req *musterv1.AddBackendRequest) (*musterv1.AddBackendResponse, error) {
	wanted := &musterv1.CreateTokenRequest{Role: string(auth.Agent), Backend: req.GetBackend(), ExpiresIn: req.GetExpiresIn()}
	if err := checkToken(wanted); err != nil {
		return nil, service.Invalid(err)
	}
	resp := &musterv1.AddBackendResponse{}
	return resp, service.Unavailable(s.Outbox.DB.InTx(ctx, func(tx pgx.Tx) (err error) {
		if resp.Existed, err = store.AddBackend(ctx, tx, req.GetBackend()); err == nil {
			resp.Token, resp.Secret, err = issue(ctx, tx, wanted)
		}
		return err
	}))
}

// RevokeToken ends a token.
func (s *Server) RevokeToken(ctx context.Context, req *musterv1.RevokeTokenRequest) (*musterv1.RevokeTokenResponse, error) {
	token, err := store.RevokeToken(ctx, s.Outbox.DB, safetext.Clean(req.GetId()))
	if errors.Is(err, store.ErrUnknownToken) {
		// The id is not repeated, as it may be a secret given by mistake.
		return nil, status.Errorf(codes.NotFound, "%v; `muster tokens list` shows them", err)
	}
	return &musterv1.RevokeTokenResponse{Token: token}, service.Unavailable(err)
}

// ListTokens returns a page of tokens.
func (s *Server) ListTokens(ctx context.Context, req *musterv1.ListTokensRequest) (*musterv1.ListTokensResponse, error) {
	page, err := store.ListTokens(ctx, s.Outbox.DB, req)
	return page, service.Unavailable(err)
}

// GetTokenHashes returns what other services check tokens against.
func (s *Server) GetTokenHashes(ctx context.Context, req *musterv1.GetTokenHashesRequest) (*musterv1.GetTokenHashesResponse, error) {
	hashes, err := store.TokenHashes(ctx, s.Outbox.DB, req.GetDigest())
	return hashes, service.Unavailable(err)
}

// OpenAuditEntry records a change that api is about to try.
func (s *Server) OpenAuditEntry(ctx context.Context, req *musterv1.OpenAuditEntryRequest) (*musterv1.OpenAuditEntryResponse, error) {
	id, err := store.OpenAuditEntry(ctx, s.Outbox.DB, req.GetEntry())
	return &musterv1.OpenAuditEntryResponse{Id: id}, service.Unavailable(err)
}

// CloseAuditEntry records how it went.
func (s *Server) CloseAuditEntry(ctx context.Context, req *musterv1.CloseAuditEntryRequest) (*musterv1.CloseAuditEntryResponse, error) {
	return &musterv1.CloseAuditEntryResponse{}, service.Unavailable(store.CloseAuditEntry(ctx, s.Outbox.DB, req))
}

// ListAuditEntries returns a page of the audit log.
func (s *Server) ListAuditEntries(ctx context.Context, req *musterv1.ListAuditEntriesRequest) (*musterv1.ListAuditEntriesResponse, error) {
	below, err := strconv.ParseInt(cmp.Or(req.GetPageToken(), strconv.Itoa(math.MaxInt64)), 10, 64)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, "page_token is not one that this list gave out; start again without it")
	}
	if since := req.GetSince(); since != nil && !since.IsValid() {
		return nil, status.Error(codes.InvalidArgument, "since is not a time from the year 1 to 9999")
	}
	page, err := store.ListAuditEntries(ctx, s.Outbox.DB, req, below)
	return page, service.Unavailable(err)
}
