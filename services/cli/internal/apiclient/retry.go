package apiclient

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/muster/services/cli/internal/clierr"
	"example.com/muster/services/internal/base/retry"
)

// failoverTimeout outlasts a change of the scheduler's leader.
const failoverTimeout = 15 * time.Second

// RetryFailover repeats a call for as long as a scheduler may take to fail over. The call must be safe
// to repeat. If the API itself is away it fails at once, since the likely cause is a wrong --server.
func RetryFailover(ctx context.Context, call func() error) error {
	deadline := time.Now().Add(failoverTimeout)
	for {
		err := call()
		if !clierr.IsUnreachable(err) || errors.Is(err, errNoConnection) || time.Now().After(deadline) {
			return err
		}
		if retry.Sleep(ctx, 250*time.Millisecond) != nil {
			return err
		}
	}
}

// PostRetrying is Post within RetryFailover.
func (c *Client) PostRetrying(ctx context.Context, path string, req, resp proto.Message) error {
	return RetryFailover(ctx, func() error { return c.Post(ctx, path, req, resp) })
}

// Poll calls check until it is done. Once check has succeeded, Poll waits out any outage.
func Poll(ctx context.Context, check func() (done bool, err error)) error {
	hasSucceeded := false
	for pause := 20 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		var done bool
		err := RetryFailover(ctx, func() (err error) {
			done, err = check()
			return err
		})
		switch {
		case err == nil && done:
			return nil
		case err == nil:
			hasSucceeded = true
		case !hasSucceeded || !clierr.IsUnreachable(err):
			return err
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
