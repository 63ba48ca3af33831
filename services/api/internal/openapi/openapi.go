// Package openapi serves the API's description, which is generated from the .proto files.
package openapi

import (
	_ "embed" // For the document.
	"net/http"
)

//go:embed muster.swagger.json
var document []byte

// Serve answers with the document. It holds nothing about the installation, so anyone may read it.
func Serve(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(document) // The client has gone.
}
