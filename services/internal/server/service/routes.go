package service

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
)

// routes are a process's HTTP routes. The port opens for the probes before the services have added theirs.
type routes struct {
	*http.ServeMux
	// starting counts the services that may still add routes.
	starting atomic.Int32
}

// ServeHTTP answers 503 for a route that may yet be added. A client would take 404 as final.
func (r *routes) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if r.starting.Load() > 0 {
		if _, pattern := r.Handler(req); pattern == "" {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, `{"code":%d,"message":"the server is starting"}`, codes.Unavailable)
			return
		}
	}
	r.ServeMux.ServeHTTP(w, req)
}

// await wraps the function by which a service says that it has started.
func (r *routes) await(started func()) func() {
	r.starting.Add(1)
	return sync.OnceFunc(func() {
		r.starting.Add(-1)
		started()
	})
}
