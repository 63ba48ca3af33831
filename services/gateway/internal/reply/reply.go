// Package reply answers the HTTP requests of OSMO's clients.
package reply

import (
	"encoding/json"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"
)

// JSON sends a body that no proxy may keep.
func JSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}

// Error sends a gRPC status as plain text, with the HTTP status that stands for its code.
func Error(w http.ResponseWriter, err error) {
	http.Error(w, status.Convert(err).Message(), runtime.HTTPStatusFromCode(status.Code(err)))
}
