package directives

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

// The errors that ask for a resync, on a stream and in a unary call.
var (
	ErrResyncStream = status.Error(codes.Unavailable, resyncMessage)
	ErrResyncCall   = status.Error(codes.Aborted, resyncMessage)
)

// A trackedAddr reaches every call as its peer's address, which is the one thing that gRPC passes
// from a connection to its calls at no cost per message.
type trackedAddr struct {
	net.Addr
	// since is when the client connected or was last asked to resync, in Unix nanoseconds.
	since atomic.Int64
}

// TrackConnections notes when each connection is made, which ClaimResync needs to know.
func TrackConnections(listener net.Listener) net.Listener { return trackingListener{listener} }

type trackingListener struct{ net.Listener }

func (l trackingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	addr := &trackedAddr{Addr: conn.RemoteAddr()}
	addr.since.Store(time.Now().UnixNano())
	return trackedConn{conn, addr}, nil
}

type trackedConn struct {
	net.Conn
	addr *trackedAddr
}

func (c trackedConn) RemoteAddr() net.Addr { return c.addr }

// ClaimResync says whether a unary call must fail with ErrResyncCall. After each loss, that is true
// for one call on each connection that was made before the loss.
func (c *Cache) ClaimResync(ctx context.Context) bool {
	lostAt, _ := c.ResyncAt()
	if lostAt.IsZero() {
		return false
	}
	caller, _ := peer.FromContext(ctx)
	addr, ok := caller.Addr.(*trackedAddr)
	if !ok {
		return false
	}
	since := addr.since.Load()
	return since < lostAt.UnixNano() && addr.since.CompareAndSwap(since, lostAt.UnixNano())
}
