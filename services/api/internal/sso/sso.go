// Package sso recognises people by the tokens of an OpenID Connect provider, and gives them a role
// by their groups.
package sso

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/golang-jwt/jwt/v5"
	"github.com/spf13/pflag"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/settings"
)

const providerTimeout = 5 * time.Second

// Settings name the provider, and the groups that have each role.
type Settings struct {
	Issuer, Audience, GroupsClaim string
	Viewers, Operators, Admins    []string
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&s.Issuer, "oidc-issuer", "", "URL of the OpenID Connect provider whose tokens are accepted")
	flags.StringVar(&s.Audience, "oidc-audience", "", "audience, usually the client id, that those tokens must have")
	flags.StringVar(&s.GroupsClaim, "oidc-groups-claim", "groups", "claim that lists a person's groups; dots lead into nested claims")
	flags.StringSliceVar(&s.Viewers, "oidc-viewer-groups", nil, "groups whose members are viewers")
	flags.StringSliceVar(&s.Operators, "oidc-operator-groups", nil, "groups whose members are operators")
	flags.StringSliceVar(&s.Admins, "oidc-admin-groups", nil, "groups whose members are admins")
}

// A Provider is first contacted when one of its tokens is presented, and again until it answers.
type Provider struct {
	settings  Settings
	verifier  atomic.Pointer[oidc.IDTokenVerifier]
	discovery singleflight.Group
}

// New checks the settings. It returns nil if they name no provider.
func New(s Settings) (*Provider, error) {
	issuer, err := url.Parse(s.Issuer)
	hasGroups := len(s.Viewers)+len(s.Operators)+len(s.Admins) > 0
	switch {
	case s.Issuer == "" && s.Audience == "" && !hasGroups:
		return nil, nil
	case err != nil || issuer.Host == "" || (issuer.Scheme != "https" && !isLocal(issuer)):
		return nil, fmt.Errorf("%s must be an https URL, or an http one on loopback", settings.Name("oidc-issuer"))
	case s.Audience == "":
		return nil, fmt.Errorf("%s needs %s", settings.Name("oidc-issuer"), settings.Name("oidc-audience"))
	case !hasGroups:
		return nil, fmt.Errorf("%s needs --oidc-viewer-groups, --oidc-operator-groups or --oidc-admin-groups",
			settings.Name("oidc-issuer"))
	}
	return &Provider{settings: s}, nil
}

func isLocal(u *url.URL) bool {
	return u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}

func (p *Provider) discover() (*oidc.IDTokenVerifier, error) {
	if verifier := p.verifier.Load(); verifier != nil {
		return verifier, nil
	}
	_, err, _ := p.discovery.Do("", func() (any, error) {
		ctx := oidc.ClientContext(context.Background(), &http.Client{Timeout: providerTimeout})
		provider, err := oidc.NewProvider(ctx, p.settings.Issuer)
		if err == nil {
			p.verifier.Store(provider.Verifier(&oidc.Config{ClientID: p.settings.Audience}))
		}
		return nil, err
	})
	return p.verifier.Load(), err
}

var errExpired = status.Error(codes.Unauthenticated, "the OIDC token has expired")

// Authenticate is an auth.Authenticator.
func (p *Provider) Authenticate(ctx context.Context, secret string) (auth.Caller, error) {
	claims := jwt.MapClaims{}
	if _, _, err := jwt.NewParser().ParseUnverified(secret, claims); err != nil || claims["iss"] != p.settings.Issuer {
		return auth.Caller{}, auth.ErrUnknown
	}
	verifier, err := p.discover()
	if err != nil {
		return auth.Caller{}, status.Errorf(codes.Unavailable, "the token cannot be checked, as OIDC discovery failed: %.300v", err)
	}
	token, err := verifier.Verify(ctx, secret)
	_, expired := errors.AsType[*oidc.TokenExpiredError](err)
	switch {
	case expired:
		return auth.Caller{}, errExpired
	// The library keeps only the text of this error.
	case err != nil && strings.HasPrefix(err.Error(), "failed to verify signature: fetching keys"):
		return auth.Caller{}, status.Error(codes.Unavailable, "the token cannot be checked, as the OIDC provider's keys cannot be fetched")
	case err != nil:
		return auth.Caller{}, status.Errorf(codes.Unauthenticated, "the OIDC token is not valid: %.300v", err)
	}
	var verified map[string]any
	if err := token.Claims(&verified); err != nil {
		return auth.Caller{}, status.Error(codes.Unauthenticated, "the OIDC token's claims cannot be read")
	}
	email, _ := verified["email"].(string)
	if verified["email_verified"] != true {
		// Anyone could have typed an address that is not verified.
		email = ""
	}
	claimed := groupsIn(verified, p.settings.GroupsClaim)
	var groups []string
	for _, group := range claimed {
		if name, ok := group.(string); ok {
			groups = append(groups, safetext.Clean(name))
		}
	}
	return auth.Caller{
		Name:    "oidc:" + cmp.Or(email, token.Subject),
		Role:    p.roleOf(claimed),
		Groups:  groups,
		Expires: token.Expiry,
		Recheck: func() error {
			if time.Now().After(token.Expiry) {
				return errExpired
			}
			return nil
		},
	}, nil
}

// groupsIn reads a claim that holds a list or one string. A claim's own name may have dots too.
func groupsIn(claims map[string]any, name string) []any {
	switch value := claims[name].(type) {
	case []any:
		return value
	case string:
		return []any{value}
	}
	outer, inner, _ := strings.Cut(name, ".")
	if nested, ok := claims[outer].(map[string]any); ok {
		return groupsIn(nested, inner)
	}
	return nil
}

func (p *Provider) roleOf(groups []any) auth.Role {
	member := func(group string) bool {
		group = strings.TrimSpace(group)
		return group != "" && slices.Contains(groups, any(group))
	}
	switch {
	case slices.ContainsFunc(p.settings.Admins, member):
		return auth.Admin
	case slices.ContainsFunc(p.settings.Operators, member):
		return auth.Operator
	case slices.ContainsFunc(p.settings.Viewers, member):
		return auth.Viewer
	}
	return ""
}
