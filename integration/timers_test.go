package integration

import (
	"errors"
	"fmt"
	"testing"
	"time"

	operatorpb "example.com/muster/proto/operator"

	"example.com/muster/integration/internal/stack"
	"example.com/muster/services/registry"
)

// timerPeriod stands in for the minutes of the real timers.
const timerPeriod = 2 * time.Second

func timerStack(t *testing.T, offlineAfter string) *stack.Stack {
	return stack.Start(t, stack.Config{Flags: map[stack.Service][]string{
		stack.Gateway:     {"--gateway-heartbeat=400ms"},
		stack.NodeState:   {"--outage-after=3s", "--offline-after=" + offlineAfter},
		stack.TaskFailure: {"--node-return-within=" + timerPeriod.String(), "--node-dead-after=" + timerPeriod.String()},
	}})
}

// keepAlive sends a backend's heartbeats, through any restart of the gateway, until the test ends.
func keepAlive(t *testing.T, s *stack.Stack, backend string) {
	ctx := stack.As(t, backend)
	go func() {
		for ctx.Err() == nil {
			stream, err := s.Listener.NodeConditionStream(ctx)
			for ; err == nil; time.Sleep(200 * time.Millisecond) {
				err = stream.Send(&operatorpb.HeartbeatMessage{Time: time.Now().UTC().Format(time.RFC3339)})
			}
		}
	}()
}

func awaitState(t *testing.T, s *stack.Stack, backend, want string) {
	t.Helper()
	stack.Eventually(t, "the timers have run out", func() error { return differ(fleetState(t, s.Client, backend), want) })
}

// awaitTimers returns once timers that began before the call have had their verdict: it starts one
// of each kind on another backend, and waits for both.
func awaitTimers(t *testing.T, s *stack.Stack, canary string) {
	t.Helper()
	s.Settle(t)
	keepAlive(t, s, canary)
	s.Send(t, canary, stack.Node(1, "up", "8"), stack.Node(1, "dead", "8", stack.NotReady), stack.Pod(2, "a", "dead", "RUNNING"),
		stack.Delete(1, "gone"), stack.Pod(2, "b", "gone", "RUNNING"))
	awaitState(t, s, canary, "dead up a=node_not_ready b=node_absent")
}

func TestTimersEndOnlyTheTasksOfNodesThatStayAway(t *testing.T) {
	takeTurn(t)
	s := timerStack(t, "1h")
	running := func(node string) *stack.Message { return stack.Pod(5, node, node, "RUNNING") }
	for _, backend := range []string{"one", "mass"} {
		keepAlive(t, s, backend)
	}
	s.Send(t, "one",
		stack.Node(1, "absent", "8"), stack.Delete(2, "absent"), stack.Delete(2, "back"), stack.Node(3, "back", "8"),
		stack.Node(1, "cordoned", "8", stack.Cordoned), stack.Node(1, "dead", "8", stack.NotReady))
	s.Send(t, "mass", stack.Node(1, "up", "8"), stack.Node(1, "a", "8", stack.NotReady), stack.Node(1, "b", "8", stack.NotReady))
	s.Send(t, "one", running("absent"), running("back"), running("cordoned"), running("dead"), running("unreported"),
		stack.Pod(5, "done", "absent", "COMPLETED"))
	s.Send(t, "mass", running("a"), running("b"))
	awaitTimers(t, s, "canary")
	awaitState(t, s, "one", "back cordoned dead absent=node_absent back=RUNNING cordoned=RUNNING dead=node_not_ready done=COMPLETED unreported=RUNNING")
	expectState(t, s, "mass", "a b up a=RUNNING b=RUNNING")

	s.Send(t, "mass", stack.Node(9, "a", "8"))
	awaitState(t, s, "mass", "a b up a=RUNNING b=node_not_ready")
}

func TestASilentBackendGoesStaleAndKeepsItsTasks(t *testing.T) {
	takeTurn(t)
	s := timerStack(t, "1500ms")
	s.Send(t, "b", stack.Node(1, "up", "8"), stack.Node(1, "dead", "8", stack.NotReady), stack.Pod(2, "t1", "dead", "RUNNING"),
		stack.Delete(1, "gone"), stack.Pod(2, "t2", "gone", "RUNNING"))
	stale := func(want bool) {
		stack.Eventually(t, fmt.Sprint("stale is ", want), func() error {
			nodes := s.Nodes(t, "b")
			if len(nodes) == 0 {
				return errors.New("there are no nodes")
			}
			return differ([]bool{nodes[0].GetStale(), !backendNamed(t, s.Client, "b").GetOnline()}, []bool{want, want})
		})
	}
	stale(true)
	awaitTimers(t, s, "canary")
	expectState(t, s, "b", "dead up t1=RUNNING t2=RUNNING")

	keepAlive(t, s, "b")
	stale(false)
	awaitState(t, s, "b", "dead up t1=node_not_ready t2=node_absent")
}

func TestOurOwnOutageEndsNoTask(t *testing.T) {
	takeTurn(t)
	for _, stopped := range []stack.Service{stack.Gateway, stack.NodeState, stack.TaskFailure} {
		t.Run(string(stopped), func(t *testing.T) {
			t.Parallel()
			// The reports go straight to Kafka, so that the timers cannot run out before the outage begins.
			s := timerStack(t, "1h")
			produce := func(topic registry.Topic, messages ...*stack.Message) {
				for _, m := range messages {
					s.Produce(t, topic, 0, stack.Protobuf.Record(t, "b", stack.Report("b", m)))
				}
			}
			gateway := s.Process(stack.Gateway)
			gateway.Stop(t)
			produce(registry.NodesTopic, stack.Node(1, "up", "8"), stack.Node(1, "up2", "8"), stack.Delete(1, "returns"),
				stack.Node(1, "recovers", "8", stack.NotReady), stack.Node(1, "dies", "8", stack.NotReady))
			for _, node := range []string{"returns", "recovers", "dies"} {
				produce(registry.TasksTopic, stack.Pod(2, node, node, "RUNNING"))
			}
			const waiting = "dies recovers up up2 dies=RUNNING recovers=RUNNING returns=RUNNING"
			expectState(t, s, "b", waiting)

			if stopped != stack.Gateway {
				s.Process(stopped).Stop(t)
				gateway.Start(t)
			}
			keepAlive(t, s, "b")
			time.Sleep(3 * timerPeriod) // The outage.
			expect(t, "during the outage", fleetState(t, s.Client, "b"), waiting)

			produce(registry.NodesTopic, stack.Node(3, "returns", "8"), stack.Node(3, "recovers", "8"))
			s.Process(stopped).Start(t)
			awaitTimers(t, s, "canary")
			awaitState(t, s, "b", "dies recovers returns up up2 dies=node_not_ready recovers=RUNNING returns=RUNNING")
		})
	}
}
