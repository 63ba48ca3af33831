package sender

import (
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrNoProgress means that Options.Patience ran out.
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

// newBackOff gives jittered delays, so that a gateway's clients don't all return at once.
func newBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     100 * time.Millisecond,
		RandomizationFactor: 0.5,
		Multiplier:          2,
		MaxInterval:         5 * time.Second,
	}
}

func outOfPatience(patience time.Duration, lastFault error) error {
	if lastFault == nil {
		return fmt.Errorf("%w for %s", ErrNoProgress, patience)
	}
	return fmt.Errorf("%w for %s: %w", ErrNoProgress, patience, lastFault)
}
