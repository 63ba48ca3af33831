// Package gate admits calls to the gateway. A call names a backend, its caller must be allowed to
// speak for that backend, and the backend must be within its limits.
package gate

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/client/callmeta"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
)

// ErrDraining ends a stream when the gateway stops. OSMO's clients never reopen one that ends with OK.
var ErrDraining = status.Error(codes.Unavailable, "the gateway is stopping; reconnect")

// A Gate is safe for concurrent use.
type Gate struct {
	Limits *limits.Table
	// Draining is closed when the gateway begins to stop. Every stream must then end with ErrDraining.
	Draining <-chan struct{}
}

// Open admits a call for the backend in its metadata. The caller closes the share.
func (g *Gate) Open(ctx context.Context) (*limits.Share, error) {
	backend := callmeta.Backend(ctx)
	if err := report.CheckName("the metadata key "+callmeta.BackendKey, backend); err != nil {
		return nil, service.Invalid(err)
	}
	return g.OpenFor(ctx, backend)
}

// OpenFor is Open for a call that names its backend in the request.
func (g *Gate) OpenFor(ctx context.Context, backend string) (*limits.Share, error) {
	if err := auth.CallerOf(ctx).MaySpeakFor(backend); err != nil {
		return nil, err
	}
	return g.Limits.Open(backend)
}
