package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func TestOutages(t *testing.T) {
	p := New(t, echoServer(t))
	connect := func() net.Conn {
		conn, err := net.Dial("tcp", p.Addr())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	isReset := func(err error) bool { return err != nil && !errors.Is(err, os.ErrDeadlineExceeded) }

	conn := connect()
	if err := echo(conn, time.Minute); err != nil {
		t.Fatalf("before any outage: %v", err)
	}

	p.Stall()
	if err := echo(conn, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("during a stall: got %v, want a timeout", err)
	}
	p.Resume()
	if err := receive(conn, time.Minute); err != nil {
		t.Fatalf("data held by a stall: %v", err)
	}

	p.Cut()
	if err := echo(conn, time.Minute); !isReset(err) {
		t.Fatalf("a cut connection: got %v, want a reset", err)
	}
	conn = connect()
	if err := echo(conn, time.Minute); err != nil {
		t.Fatalf("a new connection after a cut: %v", err)
	}

	p.Refuse()
	if err := echo(conn, time.Minute); !isReset(err) {
		t.Fatalf("an old connection while refusing: got %v, want a reset", err)
	}
	// The reset may already reach the dial.
	if refused, err := net.Dial("tcp", p.Addr()); err == nil {
		defer refused.Close()
		if err := echo(refused, time.Minute); !isReset(err) {
			t.Fatalf("a new connection while refusing: got %v, want a reset", err)
		}
	}
	p.Resume()
	if err := echo(connect(), time.Minute); err != nil {
		t.Fatalf("after resuming: %v", err)
	}
}

func echo(conn net.Conn, patience time.Duration) error {
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	return receive(conn, patience)
}

func receive(conn net.Conn, patience time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func echoServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}
