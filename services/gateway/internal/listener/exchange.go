package listener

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

// An exchange gives agents a JWT for their token: over gRPC, and over HTTP as OSMO's operator asks.
type exchange struct {
	musterv1.UnimplementedAgentTokenServiceServer
	agents *auth.Agents
}

func (e exchange) ExchangeToken(ctx context.Context, _ *musterv1.ExchangeTokenRequest) (*musterv1.ExchangeTokenResponse, error) {
	jwt, lifetime, err := e.agents.Exchange(ctx, auth.Bearer(ctx))
	return &musterv1.ExchangeTokenResponse{Jwt: jwt, Lifetime: durationpb.New(lifetime)}, err
}

func (e exchange) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/auth/jwt/access_token", e.serveHTTP)
	return mux
}

func (e exchange) serveHTTP(w http.ResponseWriter, req *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(exchangeTimeout)) // The server's own writer supports it.
	var body struct {
		Token string `json:"token"`
	}
	if json.NewDecoder(http.MaxBytesReader(w, req.Body, maxExchangeBytes)).Decode(&body) != nil {
		http.Error(w, `the body must be {"token": "..."}`, http.StatusBadRequest)
		return
	}
	jwt, _, err := e.agents.Exchange(req.Context(), strings.TrimSpace(body.Token))
	if err != nil {
		http.Error(w, status.Convert(err).Message(), runtime.HTTPStatusFromCode(status.Code(err)))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	body.Token = jwt
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}
