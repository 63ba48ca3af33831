package uplink

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/agent/internal/outbox"
	"example.com/muster/services/internal/client/connect"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/client/sender/sendertest"
)

// A rig runs an Uplink in fake time, against a gateway that sends no heartbeats to put pings off.
type rig struct {
	*Uplink
	breaks atomic.Int32
	mu     sync.Mutex
	log    strings.Builder
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func newRig(t *testing.T, gateway *sendertest.Gateway, fastestPings time.Duration) *rig {
	gateway.OnHeartbeat = func(string) {}
	listener := bufconn.Listen(1 << 20)
	server := grpc.NewServer(grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
		MinTime:             fastestPings,
		PermitWithoutStream: true,
	}))
	operatorpb.RegisterListenerServiceServer(server, gateway)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///gateway", append(connect.LongLived(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{}
	r.Uplink = &Uplink{
		Conn:    conn,
		Backend: "b1",
		Clock:   &sender.Clock{},
		Outbox:  outbox.New(time.Now, outbox.DefaultLimits),
		Log:     slog.New(slog.NewTextHandler(r, nil)),
		OnAck:   func(bool) {}, OnBreak: func() { r.breaks.Add(1) },
	}
	var running sync.WaitGroup
	running.Go(func() { _ = r.Deliver(t.Context()) })
	running.Go(func() { _ = r.FollowRules(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		_ = conn.Close()
		server.Stop()
	})
	return r
}

func (r *rig) reportNode(name string) {
	body := &operatorpb.ListenerMessage_UpdateNode{UpdateNode: &operatorpb.UpdateNodeBody{Hostname: name}}
	r.Outbox.Put(outbox.State, outbox.Slot{}, &operatorpb.ListenerMessage{Body: body})
}

func TestKeepalivePings(t *testing.T) {
	for fastestPings, wantRefusal := range map[time.Duration]bool{5 * time.Second: false, 5 * time.Minute: true} {
		synctest.Test(t, func(t *testing.T) {
			gateway := &sendertest.Gateway{}
			r := newRig(t, gateway, fastestPings)
			const reports = 10
			for i := range reports {
				r.reportNode(fmt.Sprint(i))
				time.Sleep(6 * connect.PingEvery)
			}
			arrived := map[string]bool{}
			for _, m := range gateway.Acked("b1") {
				arrived[m.GetUpdateNode().GetHostname()] = true
			}
			refusals := strings.Count(r.logged(), "pings too frequent")
			// Each refusal halves the rate, and four bring it within the strict limit.
			if (refusals > 0) != wantRefusal || refusals > 4 || len(arrived) != reports {
				t.Errorf("with pings allowed every %s, %d reports arrived, and the log says:\n%s", fastestPings, len(arrived), r.logged())
			}
		})
	}
}

func TestAResetResendsInOrderAndAsksForEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faults := []error{
			nil,
			status.Error(codes.Internal, "reset by a proxy"),
			status.Error(codes.Unauthenticated, "the token has expired"),
		}
		gateway := &sendertest.Gateway{OnMessage: func(_ context.Context, m *operatorpb.ListenerMessage) (rejection string, err error) {
			if len(faults) > 0 {
				err, faults = faults[0], faults[1:]
			}
			if m.GetUpdateNode().GetHostname() == "7" {
				rejection = "unlucky"
			}
			return rejection, err
		}}
		r := newRig(t, gateway, time.Second)
		var want, got []string
		for i := range 21 {
			want = append(want, fmt.Sprint(i))
			r.reportNode(want[i])
		}
		time.Sleep(time.Minute)
		for _, m := range gateway.Acked("b1") {
			got = append(got, m.GetUpdateNode().GetHostname())
		}
		if fmt.Sprint(got) != fmt.Sprint(want) || r.breaks.Load() != 1 || !strings.Contains(r.logged(), `reason=unlucky about="node 7"`) {
			t.Errorf("%v arrived, after %d breaks; the log says:\n%s", got, r.breaks.Load(), r.logged())
		}
	})
}

func TestWarningsAreForwardedSparingly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := outbox.New(time.Now, outbox.DefaultLimits)
		allowed := false
		log := ForwardWarnings(slog.New(slog.DiscardHandler), out, func() bool { return allowed })
		log.Warn("too early")
		allowed = true
		log.Info("routine")
		for i := range 100 {
			log.With("a", 1).Warn("again", "b", "\xff")
			log.Error(fmt.Sprint("fault ", i))
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		var sent []string
		for m := out.Take(ctx); m != nil; m = out.Take(ctx) {
			sent = append(sent, m.GetLogging().GetText())
		}
		if len(sent) != warningBurst || sent[0] != "again b=\uFFFD a=1" || sent[2] != "fault 1" {
			t.Errorf("sent %q", sent)
		}
	})
}
