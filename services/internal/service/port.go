package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"example.com/muster/services/internal/certs"
)

// A port does the handshakes of a gRPC server. It can share the port with HTTP/1.1, by handing
// those connections over before gRPC's own transport, which is then unchanged, has seen them.
type port struct {
	credentials.TransportCredentials
	// tls and http may be nil.
	tls  *tls.Config
	http *handover
}

func (e *Env) newPort() port {
	p, protocols := port{TransportCredentials: insecure.NewCredentials(), http: e.beside}, []string{"h2"}
	if p.http != nil {
		// gRPC clients offer only h2, and other clients both. The server's order decides.
		protocols = []string{"http/1.1", "h2"}
	}
	if e.security.own != nil {
		p.tls = certs.Server(e.security.own, e.security.clients, protocols...)
	}
	return p
}

func (p port) Clone() credentials.TransportCredentials { return p }

// ServerHandshake runs within the deadline that gRPC sets on each new connection.
func (p port) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if p.tls == nil {
		if p.http != nil {
			if isGRPC, err := opensWithPreface(conn); err != nil {
				return nil, nil, err
			} else if !isGRPC {
				return nil, nil, p.http.take(conn)
			}
		}
		return p.TransportCredentials.ServerHandshake(conn)
	}
	secured := tls.Server(conn, p.tls)
	if err := secured.HandshakeContext(context.Background()); err != nil {
		return nil, nil, err
	}
	state := secured.ConnectionState()
	if p.http != nil && state.NegotiatedProtocol != "h2" {
		return nil, nil, p.http.take(secured)
	}
	return secured, credentials.TLSInfo{State: state, CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}, nil
}

// opensWithPreface says whether the client speaks HTTP/2. It only peeks, as gRPC has faster ways to
// read a TCP connection that is not wrapped.
func opensWithPreface(conn net.Conn) (bool, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return false, err
	}
	const preface = "PRI"
	var (
		first  [len(preface)]byte
		failed error
	)
	err = raw.Read(func(fd uintptr) (done bool) {
		var n int
		for failed = syscall.EINTR; errors.Is(failed, syscall.EINTR); {
			n, _, failed = syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
		}
		if failed == nil && n == 0 {
			failed = io.EOF
		}
		return n == len(first) || (failed != nil && !errors.Is(failed, syscall.EAGAIN))
	})
	return string(first[:]) == preface, cmp.Or(err, failed)
}

// A handover is a listener whose connections another has accepted.
type handover struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newHandover(addr net.Addr) *handover {
	return &handover{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// take returns what to tell gRPC.
func (h *handover) take(conn net.Conn) error {
	if err := conn.SetDeadline(time.Time{}); err != nil {
		return err
	}
	select {
	case h.conns <- conn:
		return credentials.ErrConnDispatched
	case <-h.closed:
		return net.ErrClosed
	}
}

func (h *handover) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handover) Addr() net.Addr { return h.addr }

func (h *handover) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}
