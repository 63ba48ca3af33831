// Package tokens gives an agent a JWT for its token. A gateway can check a JWT without node-state.
package tokens

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
)

const (
	maxExchangeBytes = 16 << 10
	exchangeTimeout  = 10 * time.Second
)

// An Exchange serves over gRPC, and over HTTP as OSMO's operator asks.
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

// Routes is the HTTP side.
func (e Exchange) Routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/auth/jwt/access_token", e.serveHTTP)
	return mux
}

func (e Exchange) serveHTTP(w http.ResponseWriter, req *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(exchangeTimeout)) // The server's own writer supports it.
	var body struct {
		Token string `json:"token"`
	}
	if json.NewDecoder(http.MaxBytesReader(w, req.Body, maxExchangeBytes)).Decode(&body) != nil {
		http.Error(w, `the body must be {"token": "..."}`, http.StatusBadRequest)
		return
	}
	jwt, _, err := e.Agents.Exchange(req.Context(), strings.TrimSpace(body.Token))
	if err != nil {
		http.Error(w, status.Convert(err).Message(), runtime.HTTPStatusFromCode(status.Code(err)))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	body.Token = jwt
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}
