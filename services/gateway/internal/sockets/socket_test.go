package sockets

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestClosingGivesUpOnAFrameThatNeverEnds(t *testing.T) {
	closed := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		accept(w, req, nil).close(errors.New("refused"))
		close(closed)
	}))
	defer server.Close()
	client, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	const oneByteOfTen = "\x81\x8a" + "mask" + "x"
	fmt.Fprint(client, "GET / HTTP/1.1\r\nHost: gateway\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"+oneByteOfTen)
	select {
	case <-closed:
	case <-time.After(time.Minute):
		t.Error("the socket is still closing")
	}
}
