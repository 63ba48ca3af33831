package service

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"example.com/muster/services/internal/base/certs"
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
	p, protocols := port{TransportCredentials: insecure.NewCredentials(), http: e.sharedPort}, []string{"h2"}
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
		return p.plainHandshake(conn)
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

func (p port) plainHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if p.http == nil {
		return p.TransportCredentials.ServerHandshake(conn)
	}
	conn, http2, err := sniff(conn)
	switch {
	case err != nil:
		return nil, nil, err
	case !http2:
		return nil, nil, p.http.take(conn)
	}
	return p.TransportCredentials.ServerHandshake(conn)
}

// sniff says whether the client speaks HTTP/2, and returns the connection with nothing yet read.
func sniff(conn net.Conn) (_ net.Conn, http2 bool, err error) {
	const preface = "PRI"
	first := make([]byte, len(preface))
	_, err = io.ReadFull(conn, first)
	return &rewound{conn, first}, string(first) == preface, err
}

type rewound struct {
	net.Conn
	unread []byte
}

func (c *rewound) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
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
