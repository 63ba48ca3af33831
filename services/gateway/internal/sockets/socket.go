package sockets

import (
	"context"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/gateway/internal/reports"
	"example.com/muster/services/internal/base/safetext"
)

// patience is how long the listener has to take a frame or to answer a ping. It does neither
// while it fetches a token, which it may try to do for a minute.
const patience = 90 * time.Second

// closeTimeout is how long it has to answer the closing of a socket.
const closeTimeout = 5 * time.Second

// A socket's reads and writes outlast the context of its handler. The library would drop the
// connection when that ended, before the listener could be told why.
type socket struct {
	conn  *websocket.Conn
	share *limits.Share
	// deadlines are those of the connection beneath.
	deadlines *http.ResponseController
}

// accept returns nil if the request is no handshake, which it has then answered.
func accept(w http.ResponseWriter, req *http.Request, share *limits.Share) *socket {
	conn, err := websocket.Accept(w, req, nil)
	if err != nil {
		return nil
	}
	conn.SetReadLimit(reports.TransportLimit)
	return &socket{conn: conn, share: share, deadlines: http.NewResponseController(w)}
}

// read returns the next frame once the backend is within its rate.
func (s *socket) read(ctx context.Context) ([]byte, error) {
	_, data, err := s.conn.Read(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	return data, s.share.Pace(ctx, len(data))
}

func (s *socket) write(ctx context.Context, frame any) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return wsjson.Write(ctx, s.conn, frame)
}

// keepAlive keeps proxies from closing a quiet socket, and ends one whose listener has gone.
func (s *socket) keepAlive(ctx context.Context, interval time.Duration) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		answered, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		err := s.conn.Ping(answered)
		cancel()
		if err != nil {
			_ = s.conn.CloseNow() // It may have closed already.
			return
		}
	}
}

// close gives the listener the cause, which it logs.
func (s *socket) close(cause error) {
	const longestReason = 123
	code := websocket.StatusPolicyViolation
	if status.Code(cause) == codes.Unavailable {
		code = websocket.StatusTryAgainLater
	}
	// The library would wait for ever for the rest of a frame that has begun to arrive.
	_ = s.deadlines.SetReadDeadline(time.Now().Add(closeTimeout))                            // The server's own writer supports it.
	_ = s.conn.Close(code, safetext.Shorten(status.Convert(cause).Message(), longestReason)) // The listener may have gone.
}
