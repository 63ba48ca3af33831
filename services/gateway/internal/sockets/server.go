// Package sockets serves OSMO's released listener, which speaks JSON over WebSockets. It is an adapter: the
// credentials, limits, topics and dead letters are those of ListenerService.
//
// The listener opens five sockets. It reports on four, each in its own order, and takes its condition rules from
// the fifth. Whenever one closes, for whatever reason, it opens it again and resends what has no ack.
package sockets

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/backends"
	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/gateway/internal/reply"
	"example.com/muster/services/gateway/internal/reports"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/client/callmeta"
)

// A Server is safe for concurrent use.
type Server struct {
	Guard    auth.Guard
	Reports  *reports.Receiver
	Backends *backends.Registrar
	// Heartbeat is how often each socket is pinged.
	Heartbeat time.Duration

	serving sync.WaitGroup
}

// AddRoutes adds the listener's paths, apart from the token exchange.
func (s *Server) AddRoutes(mux *http.ServeMux) {
	for _, name := range []string{"node", "pod", "event", "heartbeat"} {
		mux.Handle("GET /api/agent/listener/"+name+"/backend/{backend}", s.socketHandler(s.receive))
	}
	mux.Handle("GET /api/agent/listener/control/backend/{backend}", s.socketHandler(s.direct))
	mux.HandleFunc("GET /api/configs/backend/{backend}", s.serveConfiguration)
}

// Wait gives the sockets time to close. An HTTP server does not wait for them when it stops.
func (s *Server) Wait() {
	closed := make(chan struct{})
	go func() {
		s.serving.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(2 * closeTimeout):
	}
}

// admit runs serve if the request could have opened a ListenerStream.
func (s *Server) admit(req *http.Request, serve func(context.Context, *limits.Share) error) error {
	credential := req.Header.Get("Authorization")
	if bare := req.Header.Get("X-Osmo-Auth"); bare != "" {
		credential = cmp.Or(credential, "Bearer "+bare)
	}
	ctx := metadata.NewIncomingContext(req.Context(),
		metadata.Pairs(auth.AuthorizationKey, credential, callmeta.BackendKey, req.PathValue("backend")))
	return s.Guard.Hold(ctx, operatorpb.ListenerService_ListenerStream_FullMethodName, func(ctx context.Context) error {
		share, err := s.Reports.Admit(ctx)
		if err != nil {
			return err
		}
		defer share.Close()
		return serve(ctx, share)
	})
}

func (s *Server) socketHandler(serve func(context.Context, *socket) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		s.serving.Add(1)
		defer s.serving.Done()
		if mayBeRebound(req) {
			reply.Error(w, status.Error(codes.PermissionDenied, "a web page may not open this socket"))
			return
		}
		var opened *socket
		err := s.admit(req, func(ctx context.Context, share *limits.Share) error {
			opened = accept(w, req, share)
			if opened == nil {
				return nil
			}
			go opened.keepAlive(ctx, s.Heartbeat)
			return serve(ctx, opened)
		})
		if opened != nil {
			opened.close(err)
		} else if err != nil {
			reply.Error(w, err)
		}
	}
}

// mayBeRebound is true of a browser that has come by a name in DNS. The library refuses another site's page, but
// by DNS rebinding such a page passes for this host's own, and the trial asks for no token.
func mayBeRebound(req *http.Request) bool {
	host := (&url.URL{Host: req.Host}).Hostname()
	return req.Header.Get("Origin") != "" && net.ParseIP(host) == nil && !strings.EqualFold(host, "localhost")
}
