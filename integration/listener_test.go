package integration

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"example.com/muster/integration/internal/osmo"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/registry"
)

func expectClose(t *testing.T, socket *osmo.Socket, code websocket.StatusCode, reason string) {
	t.Helper()
	err := socket.AwaitClose(t)
	if closed, _ := errors.AsType[websocket.CloseError](err); closed.Code != code || !strings.Contains(closed.Reason, reason) {
		t.Errorf("the socket ended with %v, want %v and %q", err, code, reason)
	}
}

// handshake returns the HTTP status with which a socket is opened or refused.
func handshake(t *testing.T, gateway string, login osmo.Login, name string) int {
	t.Helper()
	err := (&osmo.Socket{Login: login, Name: name}).Dial(t, gateway)
	if refusal, refused := errors.AsType[*stack.HTTPError](err); refused {
		return refusal.Status
	}
	must(t, err)
	return http.StatusSwitchingProtocols
}

// gpusInUse lists each node's usage and allocatable GPUs, once the pipeline has settled.
func gpusInUse(t *testing.T, s *stack.Stack, backend string) []string {
	t.Helper()
	s.Settle(t)
	return each(s.Nodes(t, backend), func(n *musterv1.Node) string {
		return fmt.Sprintf("%s %s/%s", n.GetHostname(), n.GetUsage()[stack.GPU], n.GetAllocatable()[stack.GPU])
	})
}

func TestListenersSockets(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{})
	second := s.Add(t, stack.Gateway)
	second.AwaitReady(t)
	gateway, other := "http://"+s.GatewayAddr, "http://"+second.GRPCAddr
	run := func(name string, test func(t *testing.T, login osmo.Login)) {
		withBackend(t, name, func(t *testing.T, backend string) { test(t, osmo.Login{Backend: backend, ClusterUID: "uid"}) })
	}

	run("a resend changes nothing, through any gateway", func(t *testing.T, login osmo.Login) {
		nodes := login.Open(t, gateway, "node")
		nodes.Send(t, osmo.Node("a", "8"), osmo.Usage("a", 1), osmo.Node("a", "7"), osmo.Node("b", "8"), osmo.Delete("b"),
			osmo.NewFrame("node_hash", osmo.Object{"node_hashes": []string{"a"}}), osmo.Node("b", "4"), osmo.Usage("b", 2), osmo.Node("c", "8"))
		want := []string{"a 1/7", "b 2/4", "c /8"}
		stack.Eventually(t, "the first copies have come", func() error { return differ(gpusInUse(t, s, login.Backend), want) })
		pods := login.Open(t, gateway, "pod")
		pods.Deliver(t, osmo.Pod("on-b", "b", "RUNNING"), osmo.Pod("on-c", "c", "RUNNING"))
		published := len(s.NodeChanges(t, login.Backend))

		nodes.Connect(t, other)
		nodes.Deliver(t)
		expect(t, "the nodes", gpusInUse(t, s, login.Backend), want)
		expect(t, "node-changes", len(s.NodeChanges(t, login.Backend)), published)
		expect(t, "the tasks", each(s.Tasks(t, login.Backend), (*musterv1.Task).GetStatus), []string{"RUNNING", "RUNNING"})
	})
	run("a message that had its ack long ago comes again", func(t *testing.T, login osmo.Login) {
		nodes := login.Open(t, gateway, "node")
		nodes.Send(t, osmo.Node("a", "8"), osmo.Node("gone", "8"))
		nodes.Connect(t, gateway)
		nodes.Deliver(t, osmo.Delete("gone"))
		for i := range 1500 {
			nodes.Send(t, osmo.Usage("a", int64(i%8)))
		}
		nodes.Deliver(t, osmo.Usage("a", 3))
		nodes.Connect(t, other)
		nodes.Deliver(t)
		expect(t, "the nodes", gpusInUse(t, s, login.Backend), []string{"a 3/8"})
		var last *stack.Message
		for _, r := range s.Records(t, registry.NodesTopic) {
			if string(r.Key) == login.Backend+"/gone" {
				last = stack.Decode[*musterv1.Report](t, r).GetMessage()
			}
		}
		expect(t, "whether the last record of the node calls it available", last.GetUpdateNode().GetAvailable(), true)
		expect(t, "opening receipts of usage", s.Count(t, "SELECT count(*) FROM usage.receipts WHERE backend = $1 AND opening", login.Backend), 997)
	})
	run("bad frames are acked and dead-lettered", func(t *testing.T, login osmo.Login) {
		nodes := login.Open(t, gateway, "node")
		nodes.SendText(t, "no JSON")
		large := osmo.Node("large", strings.Repeat("8", messageLimit))
		nodes.Deliver(t, osmo.Node("a/b", "8"), osmo.NewFrame("resource", osmo.Object{"hostname": 7}), osmo.Node("-", "8"), large,
			osmo.NewFrame("task_list", osmo.Object{}), osmo.NewFrame("monitor_pod", osmo.Object{}), osmo.Node("good", "8\x00"))
		letters := s.DeadLetters(t, login.Backend)
		expect(t, "dead letters", len(letters), 6)
		reasons := strings.Join(each(letters, (*musterv1.DeadLetter).GetReason), "\n")
		for _, want := range []string{"not a JSON object", "slash", "hostname cannot be a JSON number", "hostname label", "4 MiB", `"task_list"`} {
			if !strings.Contains(reasons, want) {
				t.Errorf("no reason mentions %q:\n%s", want, reasons)
			}
		}
		expect(t, "the nodes", gpusInUse(t, s, login.Backend), []string{"good /8\ufffd"})
	})
	run("events and logs are kept once, and a heartbeat shows the backend online", func(t *testing.T, login osmo.Login) {
		login.Open(t, gateway, "pod").Deliver(t, osmo.Pod("task", "a", "RUNNING"))
		event := osmo.NewFrame("pod_event", osmo.Object{"pod_name": "wf-task", "reason": "Pulled", "message": "at last", "timestamp": "2026-01-01T10:00:00Z"})
		line := osmo.NewFrame("logging", osmo.Object{"type": 30, "text": "the watch broke", "workflow_uuid": nil})
		login.Open(t, gateway, "event").Deliver(t, event, line, event, line)
		s.Settle(t)
		expect(t, "events", s.Count(t, "SELECT count(*) FROM taskfailure.v1_task_events WHERE backend = $1 AND reason = 'Pulled'", login.Backend), 1)
		expect(t, "warnings", s.Count(t, "SELECT count(*) FROM nodestate.v1_agent_logs WHERE backend = $1 AND level = 'WARNING'", login.Backend), 1)

		login.Backend += "-quiet"
		heartbeats := login.Open(t, gateway, "heartbeat")
		heartbeats.Deliver(t, osmo.NewFrame("pod_conditions", osmo.Object{}))
		const heard = "SELECT (extract(epoch FROM last_heard_at) * 1e6)::bigint FROM nodestate.v1_backends WHERE name = $1"
		registered := s.Count(t, heard, login.Backend)
		heartbeats.Deliver(t, osmo.NewFrame("heartbeat", osmo.Object{"time": "2020-01-01T00:00:00"}))
		stack.Eventually(t, "the heartbeat is noted", func() error { return differ(s.Count(t, heard, login.Backend) > registered, true) })
		expect(t, "backends with a clock to warn of", s.Count(t, `
			SELECT count(*) FROM nodestate.v1_backends WHERE starts_with($1, name) AND (clock_skew <> '0' OR restamped_at IS NOT NULL)`, login.Backend), 0)
	})
	run("only the cluster that has the name reports", func(t *testing.T, login osmo.Login) {
		login.Open(t, gateway, "node").Deliver(t, osmo.Node("a", "8"))
		login.ClusterUID = "another"
		impostor := login.Open(t, gateway, "node")
		impostor.Send(t, osmo.Delete("a"))
		expectClose(t, impostor, websocket.StatusPolicyViolation, "belongs to the cluster")
		must(t, impostor.Dial(t, gateway))
		impostor.Send(t, osmo.Delete("a"))
		expectClose(t, impostor, websocket.StatusPolicyViolation, "must begin with init")
		expect(t, "the nodes", gpusInUse(t, s, login.Backend), []string{"a /8"})
	})
	run("no web page opens a socket", func(t *testing.T, login osmo.Login) {
		for _, header := range []http.Header{{"Origin": {"http://site.example"}}, {"Origin": {"http://site.example"}, "Host": {"site.example"}}} {
			login.Header = header
			expect(t, fmt.Sprint(header), handshake(t, gateway, login, "node"), http.StatusForbidden)
		}
		login.Header = http.Header{"Host": {"gateway.example"}}
		expect(t, "a listener that comes by name", handshake(t, gateway, login, "node"), http.StatusSwitchingProtocols)
	})
}

func TestListenersCredentialsAndLimits(t *testing.T) {
	takeTurn(t)
	g := newGuarded(t, map[stack.Service][]string{stack.Gateway: {"--backend-max-streams=4"}}).start(t)
	gateway, issued := "http://"+g.GatewayAddr, g.issue(t, "agent", "b")
	jwt, _ := g.exchange(t, issued.GetSecret())
	login := func(backend, header, value string) osmo.Login {
		return osmo.Login{Backend: backend, ClusterUID: "uid", Header: http.Header{header: {value}}}
	}
	get := func(path string, headers ...string) (int, string) {
		return httpCall(t, http.DefaultClient, http.MethodGet, gateway+path, "", headers...)
	}

	for _, refused := range []struct {
		backend, credential string
		want                int
	}{
		{"b", "", http.StatusUnauthorized},
		{"b", "Bearer wrong", http.StatusUnauthorized},
		{"b", "Bearer " + g.issue(t, "viewer", "").GetSecret(), http.StatusForbidden},
		{"another", "Bearer " + jwt, http.StatusForbidden},
		{"a%2Fb", "Bearer " + jwt, http.StatusBadRequest},
	} {
		for _, name := range []string{"node", "pod", "event", "heartbeat", "control"} {
			expect(t, fmt.Sprint(name, refused), handshake(t, gateway, login(refused.backend, "Authorization", refused.credential), name), refused.want)
		}
		got, _ := get("/api/configs/backend/"+refused.backend, "Authorization", refused.credential)
		expect(t, fmt.Sprint("the configuration ", refused), got, refused.want)
	}
	_, body := get("/api/configs/backend/b", "Authorization", "Bearer "+jwt)
	expect(t, "the configuration", body, `{"name":"b","node_conditions":{"rules":{"Ready":"True"}}}`+"\n")
	if _, body = get("/api/auth/login"); !strings.Contains(body, "loginMethod") {
		t.Errorf("a password login is told %q", body)
	}

	got, _ := get("/api/auth/jwt/access_token?access_token=wrong")
	expect(t, "the exchange of OSMO 6.0 with a wrong token", got, http.StatusUnauthorized)
	_, body = get("/api/auth/jwt/access_token?access_token=" + issued.GetSecret())
	oldJWT := g.remember(strings.Split(body, `"`)[3])
	sockets := []*osmo.Socket{
		login("b", "X-Osmo-Auth", oldJWT).Open(t, gateway, "node"),
		login("b", "Authorization", "Bearer "+jwt).Open(t, gateway, "pod"),
		login("b", "Authorization", "Bearer "+jwt).Open(t, gateway, "event"),
		login("b", "Authorization", "Bearer "+jwt).Open(t, gateway, "control"),
	}
	sockets[0].Deliver(t, osmo.Node("a", "8"))
	_, err := sockets[3].Next(t)
	must(t, err)
	expect(t, "a socket over the limit", handshake(t, gateway, sockets[0].Login, "heartbeat"), http.StatusServiceUnavailable)

	g.revoke(t, issued)
	for _, socket := range sockets {
		expectClose(t, socket, websocket.StatusPolicyViolation, "revoked")
	}

	// Without node-state an open socket goes on, but a new one cannot show which cluster it is from.
	nodes := login("b", "Authorization", "Bearer "+g.issue(t, "agent", "b").GetSecret()).Open(t, gateway, "node")
	nodes.Deliver(t, osmo.Node("a", "7"))
	g.Process(stack.NodeState).Stop(t)
	nodes.Deliver(t, osmo.Node("a", "6"))
	expectClose(t, nodes.Open(t, gateway, "pod"), websocket.StatusTryAgainLater, "node-state")
	g.Process(stack.Gateway).Stop(t)
	expectClose(t, nodes, websocket.StatusTryAgainLater, "the gateway is stopping")
}
