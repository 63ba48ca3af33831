package simulate

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/client/sender"
)

const (
	heartbeatInterval = 20 * time.Second
	heartbeatRetry    = 5 * time.Second
)

// keepOnline sends heartbeats until ctx ends, unless the gateway has no use for them.
func keepOnline(ctx context.Context, conn grpc.ClientConnInterface, backend string, log *slog.Logger) error {
	ctx, err := sender.WithBackend(ctx, backend)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		err := streamHeartbeats(ctx, operatorpb.NewListenerServiceClient(conn))
		if status.Code(err) == codes.Unimplemented {
			break
		}
		if sender.IsPermanent(err) {
			return fmt.Errorf("send the heartbeats of %s: %w", backend, err)
		}
		if retry.Sleep(ctx, heartbeatRetry) == nil {
			log.Debug("reopening the heartbeat stream", "error", err)
		}
	}
	return nil
}

// streamHeartbeats serves one stream, and returns why it ended.
func streamHeartbeats(ctx context.Context, client operatorpb.ListenerServiceClient) error {
	ctx, cancel := context.WithCancel(ctx)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()

	stream, err := client.NodeConditionStream(ctx)
	if err != nil {
		return err
	}
	writer.Go(func() {
		for {
			now := time.Now().UTC().Truncate(time.Microsecond)
			beat := &operatorpb.HeartbeatMessage{Time: now.Format(time.RFC3339), PreciseTime: now.Format(time.RFC3339Nano)}
			if stream.Send(beat) != nil || retry.Sleep(ctx, heartbeatInterval) != nil {
				return
			}
		}
	})
	for {
		// Condition rules are ignored: they would make the fleet depend on more than its seed.
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
}
