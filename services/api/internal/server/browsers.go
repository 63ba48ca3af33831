package server

import (
	"encoding/json"
	"fmt"
	"mime"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
)

const (
	maxRequestBytes = 1 << 20
	bodyTimeout     = 30 * time.Second
)

// A browserGuard keeps other sites from using the API through a visitor's browser.
type browserGuard struct {
	next    http.Handler
	origins http.CrossOriginProtection
	// checkHost stops DNS rebinding, by which another site becomes the same origin. Only a server
	// that asks for no token needs it.
	checkHost bool
	hosts     []string
}

func (g *browserGuard) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	reads := req.Method == http.MethodGet || req.Method == http.MethodHead
	kind, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	switch {
	case g.checkHost && !g.isOwn(req.Host):
		refuse(w, http.StatusForbidden, codes.PermissionDenied,
			"this server asks for no token, so it answers only to localhost, IP addresses and its --allowed-hosts")
	case g.origins.Check(req) != nil:
		refuse(w, http.StatusForbidden, codes.PermissionDenied, "a page of another site may not make changes")
	case !reads && kind != "application/json":
		refuse(w, http.StatusUnsupportedMediaType, codes.InvalidArgument, "a change needs the header Content-Type: application/json")
	case req.ContentLength > maxRequestBytes:
		refuse(w, http.StatusRequestEntityTooLarge, codes.InvalidArgument,
			fmt.Sprintf("the body is over the limit of %d MiB", maxRequestBytes>>20))
	default:
		if req.ContentLength != 0 {
			// This fails only for a writer without deadlines, and the server's own has them.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
		}
		req.Body = http.MaxBytesReader(w, req.Body, maxRequestBytes)
		g.next.ServeHTTP(w, req)
	}
}

func (g *browserGuard) isOwn(hostAndPort string) bool {
	host := strings.ToLower(strings.TrimSuffix((&url.URL{Host: hostAndPort}).Hostname(), "."))
	return net.ParseIP(host) != nil || host == "localhost" || strings.HasSuffix(host, ".localhost") ||
		slices.ContainsFunc(g.hosts, func(allowed string) bool { return strings.EqualFold(strings.TrimSpace(allowed), host) })
}

// refuse answers in the form of the API's other errors.
func refuse(w http.ResponseWriter, httpStatus int, code codes.Code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(httpStatus)
	_ = json.NewEncoder(w).Encode(map[string]any{"code": code, "message": message, "details": []any{}}) // The client has gone.
}
