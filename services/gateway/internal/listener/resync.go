package listener

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// When reports have been lost, agents are made to send their whole state again. They do that when a
// stream ends, or when a unary call fails with a code that they do not simply retry.
const resyncMessage = "Muster has lost reports; send your whole state again"

var (
	errResyncStream = status.Error(codes.Unavailable, resyncMessage)
	errResyncCall   = status.Error(codes.Aborted, resyncMessage)
)

// A sessionAddr rides to every call as its peer's address, which is the one thing that gRPC passes
// from a connection to its calls at no cost per message.
type sessionAddr struct {
	net.Addr
	// since is when the client connected or was last asked to resync, in Unix nanoseconds.
	since atomic.Int64
}

type sessionListener struct{ net.Listener }

func (l sessionListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	addr := &sessionAddr{Addr: conn.RemoteAddr()}
	addr.since.Store(time.Now().UnixNano())
	return sessionConn{conn, addr}, nil
}

type sessionConn struct {
	net.Conn
	addr *sessionAddr
}

func (c sessionConn) RemoteAddr() net.Addr { return c.addr }

// mustResync says, once for each connection and loss, that a unary sender has to be asked.
func (s *Server) mustResync(ctx context.Context) bool {
	lostAt, _ := s.directives.ResyncAt()
	if lostAt.IsZero() {
		return false
	}
	caller, _ := peer.FromContext(ctx)
	session, ok := caller.Addr.(*sessionAddr)
	if !ok {
		return false
	}
	since := session.since.Load()
	return since < lostAt.UnixNano() && session.since.CompareAndSwap(since, lostAt.UnixNano())
}
