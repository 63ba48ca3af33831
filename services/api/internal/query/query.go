// Package query reads the owners' views for api. It builds a WHERE clause from a request, reads a
// list a page at a time, and turns the database's errors into gRPC statuses.
package query

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
)

// Timeout is the longest that a caller waits for the database.
const Timeout = 30 * time.Second

// Error is the status for a failed query, or nil.
func Error(err error) error {
	if database.IsMissingSchema(err) {
		return status.Errorf(codes.Unavailable, "a service has yet to create its tables: %v", err)
	}
	return service.Unavailable(err)
}
