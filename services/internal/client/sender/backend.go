package sender

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/client/callmeta"
)

// WithBackend names the backend in the metadata of calls made with the returned context. It
// refuses a name that metadata can't carry.
func WithBackend(ctx context.Context, backend string) (context.Context, error) {
	if backend == "" || strings.ContainsFunc(backend, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, fmt.Errorf("the backend name %q must be one or more printable ASCII characters", backend)
	}
	ctx = metadata.AppendToOutgoingContext(ctx, callmeta.BackendKey, backend)
	return callmeta.ExplainRejections.Request(ctx), nil
}

// InitBackend registers a backend. It retries passing faults as a Sender does, within
// opts.AckTimeout, and returns a refusal as an error.
func InitBackend(
	ctx context.Context, conn grpc.ClientConnInterface, body *operatorpb.InitBody, opts Options,
) (*operatorpb.InitBackendResponse, error) {
	opts = opts.withDefaults()
	ctx, err := WithBackend(ctx, body.GetName())
	if err != nil {
		return nil, err
	}
	calls := ctx
	if opts.AckTimeout > 0 {
		var cancel context.CancelFunc
		calls, cancel = context.WithTimeout(ctx, opts.AckTimeout)
		defer cancel()
	}
	client := operatorpb.NewListenerServiceClient(conn)
	var (
		response *operatorpb.InitBackendResponse
		lastErr  error
	)
	err = retry.Forever(calls, opts.Log.With("backend", body.GetName()), "register the backend", func() (err error) {
		response, err = client.InitBackend(calls, &operatorpb.InitBackendRequest{InitBody: body})
		if IsPermanent(err) {
			return retry.Permanent(err)
		}
		// A call that the timeout cut short says less than the one before it.
		if calls.Err() == nil {
			lastErr = err
		}
		return err
	})
	if err != nil {
		if calls.Err() != nil && ctx.Err() == nil {
			err = noProgress(opts.AckTimeout, lastErr)
		}
		return nil, fmt.Errorf("register backend %s: %w", body.GetName(), err)
	}
	if !response.GetSuccess() {
		return nil, fmt.Errorf("the gateway refused backend %s: %s", body.GetName(), response.GetMessage())
	}
	return response, nil
}
