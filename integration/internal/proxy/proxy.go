// Package proxy is a TCP proxy with which a test stages an outage of a server that other tests are using.
package proxy

import (
	"net"
	"sync"
	"testing"
	"time"
)

type mode int

const (
	forwarding mode = iota
	refusing
	stalling
)

// Proxy forwards connections from a loopback port to one target.
type Proxy struct {
	listener net.Listener
	target   string
	workers  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	mode    mode
	clients map[net.Conn]struct{}
}

// New forwards to target, a HOST:PORT, until the test ends.
func New(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("proxy: %v", err)
	}
	p := &Proxy{listener: listener, target: target, clients: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.workers.Go(p.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		p.Refuse()
		p.workers.Wait()
	})
	return p
}

// Addr is the HOST:PORT to use in place of the target's.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut resets the connections that are open now, and leaves new ones alone.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
}

// Refuse resets open connections, and every new one until Resume. The port stays
// bound, so that nobody else takes it meanwhile.
func (p *Proxy) Refuse() { p.enter(refusing) }

// Stall holds back all data, on open and new connections, until Resume.
func (p *Proxy) Stall() { p.enter(stalling) }

// Resume ends Refuse or Stall. Data that was held back is delivered.
func (p *Proxy) Resume() { p.enter(forwarding) }

func (p *Proxy) enter(m mode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mode = m
	if m == refusing {
		p.cut()
	}
	p.changed.Broadcast()
}

func (p *Proxy) cut() {
	for client := range p.clients {
		reset(client)
	}
	clear(p.clients)
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		if p.mode == refusing {
			reset(client)
		} else {
			p.clients[client] = struct{}{}
			p.workers.Go(func() { p.serve(client) })
		}
		p.mu.Unlock()
	}
}

// serve ends both directions when either ends.
func (p *Proxy) serve(client net.Conn) {
	hangUp := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		_ = client.Close()
		delete(p.clients, client)
		p.changed.Broadcast()
	}
	server, err := net.DialTimeout("tcp", p.target, 10*time.Second)
	if err != nil {
		hangUp()
		return
	}
	defer server.Close()
	p.workers.Go(func() {
		defer hangUp()
		p.pump(client, server, client)
	})
	p.pump(client, client, server)
}

func (p *Proxy) pump(client, from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		if !p.awaitFlow(client) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// awaitFlow waits out a stall, and reports whether client is still connected.
func (p *Proxy) awaitFlow(client net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if _, open := p.clients[client]; !open || p.mode != stalling {
			return open
		}
		p.changed.Wait()
	}
}

func reset(conn net.Conn) {
	// Both fail only on a connection that has already ended.
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}
