package sockets

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/frames"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/intake"
	"example.com/muster/services/gateway/internal/reports"
	"example.com/muster/services/internal/model/report"
)

// A received is a frame that waits for its ack.
type received struct {
	uuid string
	size int64
	// message is nil if there is nothing to write.
	message *intake.Message
	// removes is set for a node's delete, and for an inventory. mustNotOvertake is the message's own word.
	removes, mustNotOvertake bool
}

// mustFollow says whether Kafka must have all earlier messages before this one is written. If only the earlier one
// were lost, its resend would be dated after this one. Within a partition that cannot happen, and across
// partitions it matters only around a removal: a delete would void the usage of the node's return, say.
func (r received) mustFollow(earlier received) bool {
	return r.removes != earlier.removes || r.mustNotOvertake || earlier.mustNotOvertake
}

// A conversation carries one socket's reports. One goroutine reads and dates them. The handler writes all that have
// come, waits for Kafka, and only then takes more. So no message is written after an earlier one has failed.
type conversation struct {
	*Server
	socket  *socket
	backend string
	waiting chan received
	// room bounds the bytes of the frames that wait.
	room  *semaphore.Weighted
	pacer *pacer
}

// receive acks each frame, in order, once Kafka has it.
func (s *Server) receive(ctx context.Context, socket *socket) error {
	c := &conversation{
		Server: s, socket: socket, backend: socket.share.Backend(), pacer: newPacer(),
		waiting: make(chan received, s.Reports.Window), room: semaphore.NewWeighted(reports.TransportLimit),
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(c.read(ctx)) }()
	for {
		select {
		case first := <-c.waiting:
			batch := []received{first}
			for range len(c.waiting) {
				batch = append(batch, <-c.waiting)
			}
			if err := c.deliver(ctx, batch); err != nil {
				return err
			}
		case <-c.pacer.silence():
			if err := c.ack(ctx, c.pacer.afterSilence()); err != nil {
				return err
			}
		case <-s.Reports.Gate.Draining:
			return gate.ErrDraining
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *conversation) read(ctx context.Context) error {
	if err := c.register(ctx); err != nil {
		return err
	}
	for count := 0; ; count++ {
		data, err := c.socket.read(ctx)
		if err != nil {
			return err
		}
		r := c.prepare(data, count < report.OpeningMessages)
		if r.uuid != "" {
			c.pacer.received(r.uuid)
		}
		if err := c.room.Acquire(ctx, r.size); err != nil {
			return err
		}
		select {
		case c.waiting <- r:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// register reads the listener's greeting, which is not acked: a line that says that it has connected, and init.
// It closes the socket of a cluster that has taken another's name, before that can report anything.
func (c *conversation) register(ctx context.Context) error {
	silence := time.AfterFunc(patience, func() { c.socket.close(errNoInit) })
	defer silence.Stop()
	var body *operatorpb.InitBody
	for body == nil {
		data, err := c.socket.read(ctx)
		if err != nil {
			return err
		}
		frame, err := frames.Decode(data)
		switch {
		case err != nil:
			return status.Error(codes.InvalidArgument, err.Error())
		case frame.Init == nil && frame.Report.GetLogging() == nil:
			return errNoInit
		}
		body = frame.Init
	}
	body.Name = c.backend
	answer, err := c.Backends.RegisterAdmitted(ctx, body)
	if err == nil && !answer.GetSuccess() {
		return status.Error(codes.FailedPrecondition, answer.GetMessage())
	}
	return err
}

var errNoInit = status.Error(codes.InvalidArgument, "a socket must begin with init")

func (c *conversation) prepare(data []byte, opening bool) received {
	frame, err := frames.Decode(data)
	r := received{uuid: frame.UUID, size: int64(len(data))}
	switch {
	case err != nil:
		r.message = new(c.Reports.Intake.PrepareUnreadable(c.backend, data, err))
	case frame.Report != nil:
		r.message = new(c.Reports.Intake.PrepareUndated(c.backend, frame.Report, opening))
		r.removes = frame.Report.GetUpdateNode().GetDelete() || frame.Report.GetNodeInventory() != nil
		r.mustNotOvertake = r.message.MustNotOvertake()
	case frame.IsHeartbeat:
		// Its time says nothing of the listener's clock, as heartbeats queue up in an outage.
		c.Reports.Presence.RecordHeartbeat(c.backend, "")
	}
	return r
}

func (c *conversation) deliver(ctx context.Context, batch []received) error {
	for len(batch) > 0 {
		together := batch[:writableTogether(batch)]
		batch = batch[len(together):]
		deliveries := make([]*intake.Delivery, len(together))
		for i, r := range together {
			if r.message != nil {
				deliveries[i] = c.Reports.Intake.Start(ctx, *r.message)
			}
		}
		for i, r := range together {
			if err := c.finish(ctx, r, deliveries[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// writableTogether counts the frames at the start of a batch of which none must wait for another.
func writableTogether(batch []received) int {
	var last *received
	for i, r := range batch {
		if r.message == nil {
			continue
		}
		if last != nil && r.mustFollow(*last) {
			return i
		}
		last = &r
	}
	return len(batch)
}

func (c *conversation) finish(ctx context.Context, r received, delivery *intake.Delivery) error {
	defer c.room.Release(r.size)
	if delivery != nil {
		if _, err := c.Reports.AwaitAck(ctx, c.backend, delivery); err != nil {
			return err
		}
	}
	if r.uuid == "" {
		return nil
	}
	return c.ack(ctx, c.pacer.written(r.uuid))
}

func (c *conversation) ack(ctx context.Context, uuids []string) error {
	for _, uuid := range uuids {
		if err := c.socket.write(ctx, frames.Ack(uuid)); err != nil {
			return err
		}
	}
	return nil
}
