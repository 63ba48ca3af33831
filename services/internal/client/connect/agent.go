package connect

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
)

const (
	exchangeTimeout = 10 * time.Second
	// renewals is how often a JWT is replaced within its lifetime, so that an outage finds it young.
	renewals = 12
)

// agentCredentials present a token to the gateway, and beside it a JWT that they keep fresh. A
// gateway that starts while the database is away can check only the JWT.
type agentCredentials struct {
	token func() string
	conn  *grpc.ClientConn
	start sync.Once
	jwt   atomic.Pointer[string]
}

func (a *agentCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token := a.token()
	metadata := map[string]string{auth.AuthorizationKey: "Bearer " + token}
	if _, issued := auth.IDOf(token); issued {
		a.start.Do(func() { go a.renew() })
	}
	if jwt := a.jwt.Load(); jwt != nil {
		metadata[auth.JWTKey] = *jwt
	}
	return metadata, nil
}

// RequireTransportSecurity is false, as a mesh or a proxy may be what provides TLS.
func (*agentCredentials) RequireTransportSecurity() bool { return false }

// renew runs until the connection is closed. Its failures are left for the real calls to report.
//
// It backs off further than package retry does, to a minute. Nothing waits for the JWT, and each try
// with a token that the gateway does not know costs node-state a look-up.
func (a *agentCredentials) renew() {
	client := musterv1.NewAgentTokenServiceClient(a.conn)
	retryAfter := time.Second
	for {
		ctx, cancel := context.WithTimeout(context.Background(), exchangeTimeout)
		resp, err := client.ExchangeToken(ctx, &musterv1.ExchangeTokenRequest{})
		cancel()
		pause := retryAfter
		if err == nil {
			a.jwt.Store(new(resp.GetJwt()))
			pause = max(time.Second, resp.GetLifetime().AsDuration()/renewals)
			retryAfter = time.Second
		} else {
			retryAfter = min(2*retryAfter, time.Minute)
		}
		if a.closesWithin(pause) {
			return
		}
	}
}

func (a *agentCredentials) closesWithin(d time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	for state := a.conn.GetState(); state != connectivity.Shutdown; state = a.conn.GetState() {
		if !a.conn.WaitForStateChange(ctx, state) {
			return false
		}
	}
	return true
}
