package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/loop"
)

const (
	logChunkBytes = 256 << 10
	logTimeout    = 20 * time.Second
)

// A link queues the messages for one executor, so that a slow one holds up no other. The queue is
// bounded by the protocol: an executor is sent leases only as it asks for them.
type link struct {
	context.Context
	end     context.CancelCauseFunc
	waiting loop.Signal

	mu       sync.Mutex
	queue    []*musterv1.ExecuteResponse
	lastSeen time.Time
	// logReads holds the calls of readLog that wait for an answer, by the id of their request.
	logReads  map[int64]chan *musterv1.LogChunk
	lastLogID int64
}

func newLink() *link {
	ctx, end := context.WithCancelCause(context.Background())
	return &link{
		Context:  ctx,
		end:      end,
		waiting:  loop.NewSignal(),
		lastSeen: time.Now(),
		logReads: map[int64]chan *musterv1.LogChunk{},
	}
}

// Send implements engine.Peer.
func (l *link) Send(m *musterv1.ExecuteResponse) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, m)
	l.waiting.Raise()
}

// Close implements engine.Peer.
func (l *link) Close(cause error) { l.end(cause) }

func (l *link) take() []*musterv1.ExecuteResponse {
	l.mu.Lock()
	defer l.mu.Unlock()
	queue := l.queue
	l.queue = nil
	return queue
}

func (l *link) markSeen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastSeen = time.Now()
}

func (l *link) silence() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.lastSeen)
}

func (l *link) readLog(ctx context.Context, attempt *operatorpb.AttemptRef, offset int64) (*musterv1.ReadJobLogResponse, error) {
	answer := make(chan *musterv1.LogChunk, 1)
	l.mu.Lock()
	l.lastLogID++
	id := l.lastLogID
	l.logReads[id] = answer
	l.mu.Unlock()
	defer l.deliverLog(&musterv1.LogChunk{Id: id}) // This removes the entry if no answer has come.

	l.Send(&musterv1.ExecuteResponse{Message: &musterv1.ExecuteResponse_LogRequest{
		LogRequest: &musterv1.LogRequest{Id: id, Attempt: attempt, Offset: offset, MaxBytes: logChunkBytes},
	}})
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	select {
	case chunk := <-answer:
		if chunk.GetLog() == nil {
			return nil, status.Errorf(codes.NotFound, "the executor has no such log: %.500s", chunk.GetError())
		}
		return chunk.GetLog(), nil
	case <-ctx.Done():
	case <-l.Done():
	}
	return nil, status.Error(codes.Unavailable, "the executor that has the log did not answer")
}

func (l *link) deliverLog(chunk *musterv1.LogChunk) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if answer := l.logReads[chunk.GetId()]; answer != nil {
		delete(l.logReads, chunk.GetId())
		answer <- chunk
	}
}
