package directives

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/internal/client/callmeta"
)

type fakeNodeState struct {
	musterv1.NodeStateServiceClient
	answer *musterv1.GetDirectivesResponse
}

func (f fakeNodeState) GetDirectives(
	context.Context, *musterv1.GetDirectivesRequest, ...grpc.CallOption,
) (*musterv1.GetDirectivesResponse, error) {
	return f.answer, nil
}

func publish(t *testing.T, cache *Cache, answer *musterv1.GetDirectivesResponse) {
	t.Helper()
	cache.nodeState = fakeNodeState{answer: answer}
	if _, err := cache.poll(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// A fakeStream passes on a summary of each message that is sent on it.
type fakeStream struct {
	conditionStream
	ctx  context.Context
	sent chan string
}

func (f fakeStream) Context() context.Context { return f.ctx }

func (f fakeStream) Send(m *operatorpb.NodeConditionStreamResponse) error {
	switch {
	case m.GetNodeConditions() != nil:
		f.sent <- fmt.Sprint("rules ", m.GetNodeConditions().GetRules())
	case m.GetCordons() != nil:
		f.sent <- fmt.Sprint("cordons ", len(m.GetCordons().GetNodes()))
	default:
		f.sent <- "heartbeat"
	}
	return nil
}

func (f fakeStream) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	var got []string
	for len(f.sent) > 0 {
		got = append(got, <-f.sent)
	}
	if !slices.Equal(got, want) {
		t.Errorf("sent %q, want %q", got, want)
	}
}

func TestAStreamSendsEachChangeAndOnlyWhatIsKnownAndAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		draining := make(chan struct{})
		streamer := Streamer{Gate: &gate.Gate{Draining: draining}, Cache: NewCache(nil), Heartbeat: time.Minute}
		ended := make(chan error, 2)
		open := func(md metadata.MD) fakeStream {
			stream := fakeStream{ctx: metadata.NewIncomingContext(t.Context(), md), sent: make(chan string, 10)}
			go func() { ended <- streamer.send(stream, "east") }()
			return stream
		}
		osmo := open(nil)
		agent := open(metadata.Pairs(string(callmeta.Cordons), "true"))
		agent.expect(t)

		cordon := func(backend string, nodes ...*operatorpb.NodeCordon) {
			cordons := map[string]*operatorpb.CordonsMessage{backend: {Nodes: nodes}}
			publish(t, streamer.Cache, &musterv1.GetDirectivesResponse{Cordons: cordons})
		}
		cordon("east", &operatorpb.NodeCordon{Hostname: "n1"})
		osmo.expect(t, "rules map[Ready:True]")
		agent.expect(t, "rules map[Ready:True]", "cordons 1")
		cordon("east")
		agent.expect(t, "cordons 0")
		cordon("west", &operatorpb.NodeCordon{Hostname: "n1"})
		agent.expect(t)

		time.Sleep(time.Minute)
		osmo.expect(t, "heartbeat")
		close(draining)
		for range 2 {
			if err := <-ended; !errors.Is(err, gate.ErrDraining) {
				t.Errorf("a drain ended the stream with %v", err)
			}
		}
	})
}

type pipeListener struct{ net.Listener }

func (pipeListener) Accept() (net.Conn, error) {
	conn, _ := net.Pipe()
	return conn, nil
}

func TestEachConnectionFromBeforeALossIsAskedToResyncOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := NewCache(nil)
		connect := func() context.Context {
			conn, err := TrackConnections(pipeListener{}).Accept()
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			return peer.NewContext(t.Context(), &peer.Peer{Addr: conn.RemoteAddr()})
		}
		before := connect()
		lostAt := time.Now()
		time.Sleep(time.Second)
		after := connect()
		expect := func(want ...bool) {
			t.Helper()
			got := []bool{cache.ClaimResync(before), cache.ClaimResync(after)}
			if !slices.Equal(got, want) {
				t.Errorf("the connections were asked: %v, want %v", got, want)
			}
		}
		expect(false, false)
		publish(t, cache, &musterv1.GetDirectivesResponse{ResyncAt: timestamppb.New(lostAt)})
		expect(true, false)
		expect(false, false)
		// A request that comes while the gateway is watching covers both, whatever node-state's clock says.
		publish(t, cache, &musterv1.GetDirectivesResponse{ResyncAt: timestamppb.New(lostAt.Add(-time.Hour))})
		expect(true, true)
		expect(false, false)
	})
}
