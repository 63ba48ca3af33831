package sockets

import (
	"context"
	"maps"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/gateway/internal/frames"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/gateway/internal/reply"
	"example.com/muster/services/internal/model/conditions"
)

// rulesTimeout is how long a request waits for a gateway that has just started to learn the rules.
const rulesTimeout = 5 * time.Second

// direct sends the backend's condition rules, then each change to them.
func (s *Server) direct(ctx context.Context, socket *socket) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The listener greets on this socket as on the others, which register it. Reading also answers its pings.
	go func() {
		for ctx.Err() == nil {
			if _, err := socket.read(ctx); err != nil {
				cancel(err)
			}
		}
	}()
	var sent map[string]string
	for {
		rules, err := s.nextRules(ctx, socket.share.Backend(), sent)
		if err != nil {
			return err
		}
		if err := socket.write(ctx, frames.ConditionRules(rules)); err != nil {
			return err
		}
		sent = rules
	}
}

// serveConfiguration gives the listener the rules for its first reports, which it makes before it opens any socket.
func (s *Server) serveConfiguration(w http.ResponseWriter, req *http.Request) {
	var configuration any
	err := s.admit(req, func(ctx context.Context, share *limits.Share) error {
		if err := share.Pace(ctx, 0); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(ctx, rulesTimeout,
			status.Error(codes.Unavailable, "node-state has not yet told this gateway the condition rules"))
		defer cancel()
		rules, err := s.nextRules(ctx, share.Backend(), nil)
		configuration = frames.Configuration(share.Backend(), rules)
		return err
	})
	if err != nil {
		reply.Error(w, err)
		return
	}
	reply.JSON(w, configuration)
}

// nextRules waits until a backend's rules are known, and are other than those that it has.
func (s *Server) nextRules(ctx context.Context, backend string, has map[string]string) (map[string]string, error) {
	for {
		patterns, changed := s.Reports.Directives.ConditionRules(backend)
		rules, err := conditions.SpellOut(patterns)
		if err != nil || !maps.Equal(rules, has) {
			return rules, err
		}
		select {
		case <-changed:
		case <-s.Reports.Gate.Draining:
			return nil, gate.ErrDraining
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
