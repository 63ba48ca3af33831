package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/client/sender"
)

// A lane sends one script. It never resends: a broken stream would make the figures meaningless.
type lane struct {
	script
	conn  *grpc.ClientConn
	count int
	// every is the time between messages, or zero.
	every    time.Duration
	progress func()
	waits    []time.Duration
}

// send returns how long each ack took, in rising order.
func (c *config) send(
	ctx context.Context, conns []*grpc.ClientConn, fleet [][]*node, kind kind, messages, rate int,
) ([]time.Duration, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	watchdog := time.AfterFunc(c.patience, func() { stop(fmt.Errorf("the gateway has acked nothing for %v", c.patience)) })
	defer watchdog.Stop()

	group, calls := errgroup.WithContext(ctx)
	lanes := make([]*lane, len(fleet))
	run := time.Now().UnixMilli()
	for i, nodes := range fleet {
		l := &lane{
			script:   script{kind: kind, nodes: nodes, run: run, stream: i},
			conn:     conns[i%len(conns)],
			count:    (messages + len(fleet) - 1 - i) / len(fleet),
			progress: func() { watchdog.Reset(c.patience) },
		}
		lanes[i] = l
		if rate > 0 {
			l.every = time.Second * time.Duration(len(fleet)) / time.Duration(rate)
		}
		group.Go(func() error {
			ctx, err := sender.WithBackend(calls, nodes[0].Backend)
			if err != nil {
				return err
			}
			if c.unary {
				return l.call(ctx)
			}
			return l.pipeline(ctx, c.window)
		})
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("report to the gateway: %w", err)
	}
	var waits []time.Duration
	for _, l := range lanes {
		waits = append(waits, l.waits...)
	}
	slices.Sort(waits)
	return waits, nil
}

// due waits for a message's turn. At a set rate, its wait counts from then even if it leaves later.
func (l *lane) due(ctx context.Context, began time.Time, i int) (time.Time, error) {
	if l.every == 0 {
		return time.Now(), nil
	}
	at := began.Add(time.Duration(i) * l.every)
	return at, retry.Sleep(ctx, time.Until(at))
}

// nextMessage holds the script's bytes as unknown fields, which are written as they are.
func (l *lane) nextMessage() *emptypb.Empty {
	var raw emptypb.Empty
	raw.ProtoReflect().SetUnknown(l.next())
	return &raw
}

// recordAck checks that an ack is the next one due, and notes how long it took.
func (l *lane) recordAck(ack *operatorpb.AckMessage, sent time.Time) error {
	switch i := len(l.waits); {
	case ack.GetRejection() != "":
		return fmt.Errorf("a message was rejected: %s", ack.GetRejection())
	case ack.GetAckUuid() != l.uuid(i):
		return fmt.Errorf("ack %d names %.64q, not %s", i, ack.GetAckUuid(), l.uuid(i))
	case i%64 == 0 || l.every > 0:
		l.progress()
	}
	l.waits = append(l.waits, time.Since(sent))
	return nil
}

func (l *lane) call(ctx context.Context) error {
	began := time.Now()
	for i := range l.count {
		var ack operatorpb.AckMessage
		sent, err := l.due(ctx, began, i)
		if err == nil {
			err = l.conn.Invoke(ctx, operatorpb.ListenerService_SendListenerMessage_FullMethodName, l.nextMessage(), &ack)
		}
		if err == nil {
			err = l.recordAck(&ack, sent)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) pipeline(ctx context.Context, window int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := operatorpb.NewListenerServiceClient(l.conn).ListenerStream(ctx)
	if err != nil {
		return err
	}
	unacked := make(chan time.Time, window)
	go func() {
		began := time.Now()
		for i := range l.count {
			sent, _ := l.due(ctx, began, i) // The select sees that ctx has ended.
			select {
			case unacked <- sent:
			case <-ctx.Done():
				return
			}
			if stream.SendMsg(l.nextMessage()) != nil {
				return // Recv has the reason.
			}
		}
	}()
	for range l.count {
		ack, err := stream.Recv()
		if err != nil {
			return err
		}
		select {
		case sent := <-unacked:
			if err := l.recordAck(ack, sent); err != nil {
				return err
			}
		default:
			return fmt.Errorf("the gateway acked %.64q, which was not sent", ack.GetAckUuid())
		}
	}
	return nil
}
