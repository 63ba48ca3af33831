package sender

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrNoProgress means that Options.AckTimeout ran out.
var ErrNoProgress = errors.New("the gateway acknowledged nothing")

// IsPermanent says whether a call to the gateway would fail in the same way if it were repeated.
func IsPermanent(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented:
		return true
	default:
		return errors.Is(err, errAckOutOfOrder)
	}
}

func noProgress(timeout time.Duration, lastErr error) error {
	if lastErr == nil {
		return fmt.Errorf("%w for %s", ErrNoProgress, timeout)
	}
	return fmt.Errorf("%w for %s: %w", ErrNoProgress, timeout, lastErr)
}
