// Package tokens gives an agent a JWT for its token. A gateway can check a JWT without node-state.
package tokens

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/gateway/internal/reply"
	"example.com/muster/services/internal/base/auth"
)

const (
	maxExchangeBytes = 16 << 10
	exchangeTimeout  = 10 * time.Second
)

// An Exchange serves over gRPC, and over HTTP as OSMO's clients ask.
type Exchange struct {
	musterv1.UnimplementedAgentTokenServiceServer
	// Agents is nil while authentication is off.
	Agents *auth.Agents
}

// ExchangeToken implements AgentTokenService.
func (e Exchange) ExchangeToken(ctx context.Context, _ *musterv1.ExchangeTokenRequest) (*musterv1.ExchangeTokenResponse, error) {
	jwt, lifetime, err := e.Agents.Exchange(ctx, auth.Bearer(ctx))
	return &musterv1.ExchangeTokenResponse{Jwt: jwt, Lifetime: durationpb.New(lifetime)}, err
}

// AddRoutes adds the HTTP side. OSMO 6.0 puts the token in the URL, and later releases in the body.
func (e Exchange) AddRoutes(mux *http.ServeMux) {
	const path = "/api/auth/jwt/access_token"
	mux.HandleFunc("GET "+path, func(w http.ResponseWriter, req *http.Request) {
		e.answer(w, req, req.URL.Query().Get("access_token"))
	})
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(exchangeTimeout)) // The server's own writer supports it.
		var body tokenBody
		if json.NewDecoder(http.MaxBytesReader(w, req.Body, maxExchangeBytes)).Decode(&body) != nil {
			http.Error(w, `the body must be {"token": "..."}`, http.StatusBadRequest)
			return
		}
		e.answer(w, req, body.Token)
	})
	// OSMO's chart logs in with a password unless it is told otherwise, and begins here. The listener logs this answer.
	mux.HandleFunc("GET /api/auth/login", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "Muster takes no passwords. Set global.loginMethod to token, and give the listener "+
			"the token that `muster backends add NAME` prints.", http.StatusNotFound)
	})
}

type tokenBody struct {
	Token string `json:"token"`
}

func (e Exchange) answer(w http.ResponseWriter, req *http.Request, token string) {
	jwt, _, err := e.Agents.Exchange(req.Context(), strings.TrimSpace(token))
	if err != nil {
		reply.Error(w, err)
		return
	}
	reply.JSON(w, tokenBody{jwt})
}
