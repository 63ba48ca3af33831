package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
)

func TestAlerts(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{Flags: map[stack.Service][]string{
		stack.TaskFailure: {"--incident-gather=200ms", "--web-url=https://muster.example.com/", "--flag-dropouts=2"},
	}})
	for name, test := range map[string]func(*testing.T, *stack.Stack, string){
		"an incident is told from start to end": testIncidentIsToldThroughout,
		"one absence is one fault":              testOneAbsence,
		"a receiver hangs":                      testHangingReceiver,
		"reports come in any order":             testAnyOrderOfDepartures,
	} {
		withBackend(t, name, func(t *testing.T, backend string) { test(t, s, backend) })
	}
}

// An inbox keeps the bodies that one webhook is sent.
type inbox struct {
	mu     sync.Mutex
	bodies []string
}

func newInbox(t *testing.T, s *stack.Stack, backend, format string, flags ...string) *inbox {
	in := &inbox{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A body that is cut short fails the test.
		in.mu.Lock()
		defer in.mu.Unlock()
		in.bodies = append(in.bodies, string(body))
	}))
	t.Cleanup(server.Close)
	s.CLI(t, "webhooks create", append(flags, backend+"-"+format, server.URL, "--backend", backend, "--format", format)...).Output(t)
	return in
}

// await waits for the message with a number, from 1, and requires it to have each text.
func (in *inbox) await(t *testing.T, number int, texts ...string) {
	t.Helper()
	var bodies []string
	stack.Eventually(t, fmt.Sprint("message ", number, " has come"), func() error {
		in.mu.Lock()
		defer in.mu.Unlock()
		bodies = slices.Clone(in.bodies)
		return differ(min(len(bodies), number), number)
	})
	expectText(t, bodies[number-1], texts...)
}

func testIncidentIsToldThroughout(t *testing.T, s *stack.Stack, backend string) {
	const key = "R0UT1NGKEY"
	program, chat, pager := newInbox(t, s, backend, "json"), newInbox(t, s, backend, "slack"), newInbox(t, s, backend, "pagerduty", "--routing-key", key)
	expect(t, "PagerDuty with no key", s.CLI(t, "webhooks create", "keyless", "https://example.com", "--format", "pagerduty").ExitCode, 2)
	now := present() - 100
	s.Send(t, backend, stack.Node(0, "first", "8"), stack.Node(0, "second", "8"), stack.Pod(1, "t", "first", "RUNNING", func(p *operatorpb.UpdatePodBody) {
		p.Namespace, p.OwnerKind, p.OwnerName = "vision", "Job", "train"
	}))
	s.Settle(t)

	s.Send(t, backend, stack.Delete(now, "first"))
	id := incidentsOn(t, s, backend, "first")[0].GetId()
	link := "https://muster.example.com/incident?id=" + id
	program.await(t, 1, `"incident.opened"`, `"nodes":["first"]`, link)
	chat.await(t, 1, "Nodes: first", link)
	pager.await(t, 1, `"routing_key":"`+key, `"event_action":"trigger"`, `"dedup_key":"muster/`+id, link)

	s.Send(t, backend, stack.Node(now+60, "second", "8", stack.NotReady))
	program.await(t, 2, `"incident.updated"`, `"new_nodes":["second"]`, `"workloads":["vision/Job/train"]`)
	chat.await(t, 2, "New nodes: second", "Workloads: vision/Job/train")
	pager.await(t, 2, "Nodes: first, second")

	s.Send(t, backend, stack.Node(now+70, "first", "8"), stack.Node(now+70, "second", "8"))
	program.await(t, 3, `"incident.resolved"`)
	pager.await(t, 3, `"event_action":"resolve"`, `"dedup_key":"muster/`+id)

	// Reports that come late show that both nodes had been cordoned.
	s.Send(t, backend, stack.Node(now-1, "first", "8", stack.Cordoned), stack.Node(now-1, "second", "8", stack.Cordoned))
	program.await(t, 4, `"incident.withdrawn"`, id)
	chat.await(t, 4, "Withdrawn")
	shown := s.CLI(t, "webhooks", "-o", "json").Output(t) + s.CLI(t, "audit", "-o", "json").Output(t) + s.Process(stack.TaskFailure).Log()
	expect(t, "the routing key is shown or logged", strings.Contains(shown, key), false)
}

func testOneAbsence(t *testing.T, s *stack.Stack, backend string) {
	now := present() - 1000
	for _, messages := range [][]*stack.Message{
		{stack.Node(0, "stays", "8"), stack.Node(0, "unlisted", "8"), stack.Node(0, "thrice", "8")},
		{stack.Inventory(now+300, "stays", "thrice")},
		{stack.Delete(now, "unlisted"), stack.Delete(now+600, "thrice")},
		{stack.Delete(now+900, "thrice"), stack.Delete(now+450, "thrice")},
	} {
		s.Send(t, backend, messages...)
		s.Settle(t)
	}
	for _, node := range []string{"unlisted", "thrice"} {
		expect(t, "how "+node+" left", departuresOf(t, s, backend, node), oneFault)
		expect(t, "incidents on "+node, len(incidentsOn(t, s, backend, node)), 1)
	}
	expect(t, "flagged nodes", flagsOf(t, s, backend), 0)
}

func testHangingReceiver(t *testing.T, s *stack.Stack, backend string) {
	var abandoned atomic.Int32
	release := make(chan struct{})
	hanging := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice a sender that gives up.
		select {
		case <-release:
		case <-r.Context().Done():
			abandoned.Add(1)
		}
	}))
	defer hanging.Close()
	defer close(release)
	s.CLI(t, "webhooks create", backend, hanging.URL, "--backend", backend).Output(t)
	working := newInbox(t, s, backend, "json")

	const incidents = 12
	for i := range incidents {
		s.Send(t, backend, stack.Node(0, fmt.Sprint("n", i), "8"), stack.Delete(present()-125*i, fmt.Sprint("n", i)))
	}
	working.await(t, incidents)
	// Had the other waited for it, eight of its attempts would have run out by now.
	if n := abandoned.Load(); n >= 8 {
		t.Errorf("the other webhook's messages came only after %d attempts at the hanging one had timed out", n)
	}
}

func testAnyOrderOfDepartures(t *testing.T, s *stack.Stack, backend string) {
	now := present() - 1000
	spot := stack.Label("karpenter.sh/capacity-type", "spot")
	notice := func(n *operatorpb.UpdateNodeBody) { n.Taints = []*operatorpb.Taint{{Key: "karpenter.sh/disrupted"}} }
	story := []*stack.Message{
		stack.Node(now, "flaky", "8"), stack.Node(now+10, "flaky", "8", stack.NotReady), stack.Delete(now+20, "flaky"), stack.Node(now+300, "flaky", "8"), stack.Delete(now+600, "flaky"),
		stack.Node(now, "upgraded", "8"), stack.Node(now+10, "upgraded", "8", stack.Cordoned), stack.Node(now+20, "upgraded", "8", stack.NotReady), stack.Delete(now+30, "upgraded"),
		stack.Node(now, "spot", "8", spot), stack.Node(now+10, "spot", "8", spot, notice), stack.Delete(now+20, "spot"),
		stack.Pod(now+1, "a", "flaky", "RUNNING"), stack.Pod(now+1, "b", "upgraded", "RUNNING"), stack.Pod(now+1, "c", "spot", "RUNNING"),
	}
	for seed := range uint64(6) {
		backend, shuffled := fmt.Sprint(backend, "-", seed), slices.Repeat(story, 2)
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		for some := range slices.Chunk(shuffled, 6) {
			s.Send(t, backend, some...)
			s.AwaitStored(t, stack.NodeState)
		}
		expect(t, "departures", departuresOf(t, s, backend, ""), "faults: 2, planned: 1, spot: 1")
		expect(t, "incidents", each(incidentsOn(t, s, backend, ""), (*musterv1.Incident).GetSummary), []string{"1 node lost", "1 node lost, 1 task failed"})
		expect(t, "classes", each(s.Tasks(t, backend), (*musterv1.Task).GetFailureClass), []string{"node_lost", "evicted", "preempted"})
		expect(t, "flagged nodes", flagsOf(t, s, backend), 1)
	}
}
