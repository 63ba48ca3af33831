package sender

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	operatorpb "example.com/muster/proto/operator"
)

// WithBackend names the backend in the metadata of calls made with the returned context. It
// refuses a name that metadata can't carry.
func WithBackend(ctx context.Context, backend string) (context.Context, error) {
	if backend == "" || strings.ContainsFunc(backend, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, fmt.Errorf("the backend name %q must be one or more printable ASCII characters", backend)
	}
	return metadata.AppendToOutgoingContext(ctx, "backend-name", backend, "muster-explain-rejections", "true"), nil
}

// InitBackend registers a backend. It retries passing faults as a Sender does, within
// opts.Patience, and returns a refusal as an error.
func InitBackend(ctx context.Context, conn grpc.ClientConnInterface, body *operatorpb.InitBody, opts Options) (*operatorpb.InitBackendResponse, error) {
	opts = opts.withDefaults()
	ctx, err := WithBackend(ctx, body.GetName())
	if err != nil {
		return nil, err
	}
	calls := ctx
	if opts.Patience > 0 {
		var cancel context.CancelFunc
		calls, cancel = context.WithTimeout(ctx, opts.Patience)
		defer cancel()
	}
	client := operatorpb.NewListenerServiceClient(conn)
	var lastFault error
	response, err := backoff.Retry(calls, func() (*operatorpb.InitBackendResponse, error) {
		response, err := client.InitBackend(calls, &operatorpb.InitBackendRequest{InitBody: body})
		if IsPermanent(err) {
			return nil, backoff.Permanent(err)
		}
		return response, err
	}, backoff.WithBackOff(newBackOff()), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
		lastFault = err
		opts.Log.Warn("could not register the backend; retrying", "backend", body.GetName(), "error", err)
	}))
	if err != nil {
		if calls.Err() != nil && ctx.Err() == nil {
			err = outOfPatience(opts.Patience, lastFault)
		}
		return nil, fmt.Errorf("register backend %s: %w", body.GetName(), err)
	}
	if !response.GetSuccess() {
		return nil, fmt.Errorf("the gateway refused backend %s: %s", body.GetName(), response.GetMessage())
	}
	return response, nil
}
