// Package paging cuts lists into pages by key, so that a page costs the same wherever it is and
// rows that come or go meanwhile shift no others.
package paging

import (
	"encoding/base64"
	"encoding/json"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/storage/record"
)

// Limits on a page.
const (
	DefaultSize = 500
	MaxSize     = 5000
	// MaxBytes keeps a page within what gRPC clients accept by default.
	MaxBytes      = 3 << 20
	maxTokenBytes = 8 << 10
)

// ErrBadToken is the status for a token that this list did not give out.
var ErrBadToken = status.Error(codes.InvalidArgument, "page_token is not one that this list gave out; start again without it")

// Size is the number of rows to return for a requested page_size.
func Size(requested int32) (int, error) {
	switch {
	case requested < 0:
		return 0, status.Errorf(codes.InvalidArgument, "page_size %d is negative", requested)
	case requested == 0:
		return DefaultSize, nil
	}
	return min(int(requested), MaxSize), nil
}

// Token marks the place after a row's key in the named list.
func Token(list string, key ...string) string {
	encoded, _ := json.Marshal(append([]string{list}, key...)) // Strings always encode.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// Key reads a token's key, which has the given number of parts. No token gives a nil key.
func Key(token, list string, parts int) ([]string, error) {
	if token == "" {
		return nil, nil
	}
	if len(token) > maxTokenBytes {
		return nil, ErrBadToken
	}
	var fields []string
	encoded, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || json.Unmarshal(encoded, &fields) != nil || len(fields) != 1+parts || fields[0] != list ||
		slices.ContainsFunc(fields, func(s string) bool { return s != record.CleanText(s) }) {
		return nil, ErrBadToken
	}
	return fields[1:], nil
}
