// Package osmo stands in for OSMO's released listener. It keeps to the same protocol, and resends
// as that does, but a test says when it reports, reads its acks and reconnects.
package osmo

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"example.com/muster/integration/internal/stack"
)

// Object is any JSON object.
type Object = map[string]any

// A Frame is one message, in either direction.
type Frame struct {
	Type string `json:"type"`
	Body Object `json:"body"`
	UUID string `json:"uuid"`
}

// NewFrame gives a message its uuid.
func NewFrame(kind string, body Object) Frame {
	return Frame{Type: kind, Body: body, UUID: rand.Text()}
}

// A Login is who opens a socket.
type Login struct {
	Backend, ClusterUID string
	Header              http.Header
	// Client may be nil.
	Client *http.Client
}

// A Socket is one of the listener's five, across its connections.
type Socket struct {
	Login
	// Name is node, pod, event, heartbeat or control.
	Name string

	conn     *websocket.Conn
	incoming chan incoming
	unacked  []Frame
	// lastResent is sent once more after the next reconnection, whether it has its ack or not. The listener does that.
	lastResent []Frame
}

type incoming struct {
	data []byte
	err  error
}

// Open returns a socket that is connected to the gateway at a URL.
func (l Login) Open(t testing.TB, gateway, name string) *Socket {
	t.Helper()
	s := &Socket{Login: l, Name: name}
	s.Connect(t, gateway)
	return s
}

// Dial only shakes hands. If the gateway refuses, the error is a *stack.HTTPError.
func (s *Socket) Dial(t testing.TB, gateway string) error {
	t.Helper()
	if s.conn != nil {
		_ = s.conn.CloseNow() // The gateway may have closed it.
	}
	url := fmt.Sprintf("%s/api/agent/listener/%s/backend/%s", gateway, s.Name, s.Backend)
	//nolint:bodyclose // The library does.
	conn, resp, err := websocket.Dial(stack.Context(t), url, &websocket.DialOptions{HTTPHeader: s.Header, HTTPClient: s.Client, Host: s.Header.Get("Host")})
	if err != nil && resp != nil {
		return &stack.HTTPError{Status: resp.StatusCode, Body: err.Error()}
	} else if err != nil {
		return err
	}
	t.Cleanup(func() { _ = conn.CloseNow() })
	// Reading answers pings. What is read has no effect until the test takes it.
	read := make(chan incoming, 1<<13)
	go func() {
		for err := error(nil); err == nil; {
			var data []byte
			_, data, err = conn.Read(context.Background())
			read <- incoming{data, err}
		}
	}()
	s.conn, s.incoming = conn, read
	return nil
}

// Connect drops the connection that there was, with the acks that have not been taken. It then greets, and resends.
func (s *Socket) Connect(t testing.TB, gateway string) {
	t.Helper()
	must(t, s.Dial(t, gateway))
	s.write(t, NewFrame("logging", Object{"type": 20, "text": "connected", "workflow_uuid": nil}),
		NewFrame("init", Object{"k8s_uid": s.ClusterUID, "k8s_namespace": "workflows", "version": "6.3.1", "node_condition_prefix": "osmo.example/"}))
	again := s.lastResent
	s.lastResent = s.unacked[max(0, len(s.unacked)-1):len(s.unacked):len(s.unacked)]
	s.write(t, s.unacked...)
	s.Send(t, again...)
}

// Send does not wait for acks.
func (s *Socket) Send(t testing.TB, frames ...Frame) {
	t.Helper()
	s.unacked = append(s.unacked, frames...)
	s.write(t, frames...)
}

func (s *Socket) write(t testing.TB, frames ...Frame) {
	t.Helper()
	ctx := stack.Context(t)
	for _, frame := range frames {
		// A socket that the gateway has closed fails its next read too, with the reason.
		_ = wsjson.Write(ctx, s.conn, frame)
	}
}

// SendText sends what need be no frame, and expects no ack.
func (s *Socket) SendText(t testing.TB, text string) {
	t.Helper()
	must(t, s.conn.Write(stack.Context(t), websocket.MessageText, []byte(text)))
}

// Next takes the gateway's next frame. As the listener does, it refuses a field that it does not know.
func (s *Socket) Next(t testing.TB) (frame Frame, err error) {
	t.Helper()
	select {
	case in := <-s.incoming:
		if in.err != nil {
			return frame, in.err
		}
		strict := json.NewDecoder(bytes.NewReader(in.data))
		strict.DisallowUnknownFields()
		must(t, strict.Decode(&frame))
		if len(frame.Body) != 1 {
			t.Fatalf("the body of %s should have one field", in.data)
		}
	case <-stack.Context(t).Done():
		t.Fatalf("nothing came on the %s socket", s.Name)
	}
	return frame, nil
}

// Deliver is Send, and then takes the ack of every frame that has none, in order.
func (s *Socket) Deliver(t testing.TB, frames ...Frame) {
	t.Helper()
	s.Send(t, frames...)
	for ; len(s.unacked) > 0; s.unacked = s.unacked[1:] {
		ack, err := s.Next(t)
		must(t, err)
		if ack.Type != "ack" || ack.Body["uuid"] != s.unacked[0].UUID {
			t.Fatalf("got %v in place of the ack of %s", ack, s.unacked[0].UUID)
		}
	}
}

// AwaitClose requires the gateway to close the socket before it sends anything more.
func (s *Socket) AwaitClose(t testing.TB) error {
	t.Helper()
	frame, err := s.Next(t)
	if err == nil {
		t.Fatalf("got %v, but the socket should have closed", frame)
	}
	return err
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
