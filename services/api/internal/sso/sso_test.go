package sso

import (
	"crypto/rand"
	"crypto/rsa"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/golang-jwt/jwt/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/base/auth"
)

func TestPeopleGetARoleByTheirGroups(t *testing.T) {
	key, _ := rsa.GenerateKey(rand.Reader, 2048)
	otherKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	issuer := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: oidc.RS256}}}
	var broken atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if broken.Load() == req.URL.Path {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		issuer.ServeHTTP(w, req)
	}))
	defer server.Close()
	issuer.SetIssuer(server.URL)
	provider, err := New(Settings{
		Issuer: server.URL, Audience: "muster", GroupsClaim: "realm.roles",
		Viewers: []string{"staff"}, Operators: []string{"oncall"}, Admins: []string{"sre"},
	})
	if err != nil {
		t.Fatal(err)
	}

	in := func(groups any) jwt.MapClaims { return jwt.MapClaims{"realm": map[string]any{"roles": groups}} }
	for _, c := range []struct {
		what, broken string
		claims       jwt.MapClaims
		forged       bool
		code         codes.Code
		name         string
		role         auth.Role
	}{
		{what: "discovery is down", broken: "/.well-known/openid-configuration", code: codes.Unavailable},
		{what: "the keys are down", broken: "/keys", code: codes.Unavailable},
		{what: "forged, which also has the keys fetched", claims: in("sre"), forged: true, code: codes.Unauthenticated},
		{what: "the highest role counts", claims: in([]any{"staff", map[string]any{}, "sre"}), name: "oidc:id", role: auth.Admin},
		{what: "one group, as text", claims: in("oncall"), name: "oidc:id", role: auth.Operator},
		{what: "a claim with a dot", claims: jwt.MapClaims{"realm.roles": []any{"staff"}}, name: "oidc:id", role: auth.Viewer},
		{what: "no group", claims: jwt.MapClaims{"email": "a@example.com", "email_verified": true}, name: "oidc:a@example.com"},
		{what: "an unverified address", claims: jwt.MapClaims{"email": "a@example.com"}, name: "oidc:id"},
		{what: "expired", claims: jwt.MapClaims{"exp": 1}, code: codes.Unauthenticated},
		{what: "another audience", claims: jwt.MapClaims{"aud": "other"}, code: codes.Unauthenticated},
		{what: "another issuer", claims: jwt.MapClaims{"iss": "other"}, code: codes.Unauthenticated},
	} {
		broken.Store(c.broken)
		claims := jwt.MapClaims{"iss": server.URL, "aud": "muster", "sub": "id", "exp": time.Now().Add(time.Hour).Unix()}
		maps.Copy(claims, c.claims)
		signer := key
		if c.forged {
			signer = otherKey
		}
		signed, _ := jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(signer)
		caller, err := provider.Authenticate(t.Context(), signed)
		// The library may share a failed fetch of the keys with the call just after it.
		for tries := 0; c.broken == "" && status.Code(err) == codes.Unavailable && tries < 1000; tries++ {
			time.Sleep(time.Millisecond)
			caller, err = provider.Authenticate(t.Context(), signed)
		}
		if status.Code(err) != c.code || caller.Name != c.name || caller.Role != c.role {
			t.Errorf("%s: got %+v, %v", c.what, caller, err)
		}
	}
}

func TestIncompleteSettingsAreRefused(t *testing.T) {
	groups := []string{"sre"}
	for _, s := range []Settings{
		{Audience: "muster", Admins: groups}, {Issuer: "https://id.example", Admins: groups},
		{Issuer: "https://id.example", Audience: "muster"}, {Issuer: "http://id.example", Audience: "muster", Admins: groups},
	} {
		if _, err := New(s); err == nil {
			t.Errorf("%+v was accepted", s)
		}
	}
}
