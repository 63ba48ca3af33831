package integration

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

// A skewedClock is a reporter's clock, as the time by which it is ahead.
type skewedClock time.Duration

// now dates messages by the clock.
func (c skewedClock) now(messages ...*stack.Message) []*stack.Message {
	for i, m := range messages {
		stack.Dated(time.Now().Add(time.Duration(c)+time.Duration(i)*time.Microsecond), m)
	}
	return messages
}

const (
	rightClock skewedClock = 0
	fastClock              = skewedClock(50 * time.Second)
	slowClock              = skewedClock(-time.Hour)
)

func awaitClockWarning(t *testing.T, s *stack.Stack, backend string, want bool) {
	t.Helper()
	stack.Eventually(t, "the backend's warning follows its clock", func() error {
		warnings := backendNamed(t, s.Client, backend).GetWarnings()
		return differ(slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, "agent's clock is") }), want)
	})
}

func TestClocks(t *testing.T) {
	takeTurn(t)
	s := timerStack(t, "1h")
	other := s.Add(t, stack.Gateway, "--gateway-heartbeat=400ms")
	other.AwaitReady(t)
	node := func(hostname string) *stack.Message { return stack.Node(0, hostname, "8") }
	running := func(task, node string) *stack.Message { return stack.Pod(0, task, node, "RUNNING") }

	withBackend(t, "a fast clock is put right", func(t *testing.T, backend string) {
		s.Send(t, backend, fastClock.now(node("goes"), node("stays"), running("dies", "goes"),
			stack.Inventory(0, "goes", "stays"), stack.TaskInventory(0, "dies"))...)
		expectState(t, s, backend, "goes stays dies=RUNNING")
		awaitClockWarning(t, s, backend, true)

		s.Send(t, backend, rightClock.now(running("new", "stays"), node("joins"), stack.Delete(0, "goes"))...)
		expectState(t, s, backend, "joins stays dies=node_removed new=RUNNING")
		if ended := s.Tasks(t, backend)[0].GetFinishedAt().AsTime(); ended.After(time.Now()) {
			t.Errorf("the task ended in the future, at %v", ended)
		}
		awaitClockWarning(t, s, backend, false)
	})

	withBackend(t, "a fast clock keeps its order, at any gateway", func(t *testing.T, backend string) {
		old := fastClock.now(stack.Node(0, "a", "1"), node("b"))
		s.Send(t, backend, old...)
		s.Send(t, backend, fastClock.now(stack.Node(0, "a", "2"), stack.Delete(0, "b"))...)
		awaitClockWarning(t, s, backend, true)
		// The other gateway has the offset once it has rules that were set after the warning.
		s.CLI(t, "backends set-rules", backend, "DiskPressure=False").Output(t)
		elsewhere := stack.NewClient(t, other.GRPCAddr, "")
		rules, err := elsewhere.Listener.NodeConditionStream(stack.As(t, backend))
		must(t, err)
		for known := false; !known; {
			resp, err := rules.Recv()
			must(t, err)
			known = resp.GetNodeConditions().GetRules()["DiskPressure"] != ""
		}

		s.Send(t, backend, old...)
		elsewhere.Send(t, backend, old...)
		expectState(t, s, backend, "a")
		expect(t, "the node's GPUs", s.Nodes(t, backend)[0].GetAllocatable()[stack.GPU], "2")
	})

	withBackend(t, "a clock is set back an hour", func(t *testing.T, backend string) {
		keepAlive(t, s, backend)
		s.Send(t, backend, rightClock.now(node("goes"), node("stays"), stack.Delete(0, "returns"), running("old", "recovers"),
			stack.Inventory(0, "goes", "stays", "recovers"), stack.TaskInventory(0, "old"))...)
		s.Settle(t)
		s.Send(t, backend, slices.Concat(
			rightClock.now(stack.Node(0, "recovers", "8", stack.NotReady)),
			slowClock.now(node("recovers"), node("returns"), node("joins"), stack.Delete(0, "goes"),
				running("on-joins", "joins"), running("on-returns", "returns")))...)
		awaitClockWarning(t, s, backend, true)
		awaitTimers(t, s, backend+"-doubt")
		const tasks = "old=RUNNING on-joins=RUNNING on-returns=RUNNING"
		expectState(t, s, backend, "goes joins recovers stays "+tasks)

		// Further reports prove the step, and those that lost to older ones then win after all.
		stack.Eventually(t, "the first reports after the step count", func() error {
			s.Send(t, backend, slowClock.now(node("stays"))...)
			return differ(fleetState(t, s.Client, backend), "joins recovers returns stays "+tasks)
		})
		awaitTimers(t, s, backend+"-proof")
		expectState(t, s, backend, "joins recovers returns stays "+tasks)
		awaitClockWarning(t, s, backend, true)
	})

	withBackend(t, "reports from 1970 add no past GPU-hours", func(t *testing.T, backend string) {
		began := time.Now()
		task := running("t", "a")
		task.GetUpdatePod().Team, task.GetUpdatePod().StartedAt = "team", "1970-01-01T00:01:00Z"
		for i, m := range []*stack.Message{node("a"), stack.Use(0, "a", "8"), task} {
			s.Send(t, backend, stack.Dated(time.Unix(int64(100+i), 0), m))
		}
		expectState(t, s, backend, "a t=RUNNING")
		if started := s.Tasks(t, backend)[0].GetStartedAt().AsTime(); started.Before(began) {
			t.Errorf("the task started at %v", started)
		}
		var report musterv1.GetGPUHoursResponse
		stack.Eventually(t, "the node is counted", func() error {
			if err := getReport(s, "gpu-hours", url.Values{"backend": {backend}}, &report); err != nil || report.GetTotal().GetInstalled() > 0 {
				return err
			}
			return fmt.Errorf("the report is %v", &report)
		})
		if hours := report.GetTotal().GetInstalled(); hours > 8*time.Since(began).Hours()+0.01 {
			t.Errorf("%v GPU-hours were added", hours)
		}
	})
}

func TestAnOutagesBacklogIsNotTakenForAClockThatWasSetBack(t *testing.T) {
	takeTurn(t)
	kafka := servers.NewKafka(t, 1, nil)
	s := stack.Start(t, stack.Config{KafkaBrokers: kafka.Brokers()})
	kafka.Kill(t)
	// One connection reports on time, while another's queue is stuck.
	stuckAt := time.Now().Add(-5 * time.Second)
	onTime := rightClock.now(stack.Node(0, "on-time", "8"))
	_, err := s.Deliver(stack.As(t, "b"), stack.Unary, onTime...)
	expectCode(t, "a report during the outage", err, codes.Unavailable)
	kafka.Start(t)
	stack.Eventually(t, "Kafka is back", func() error {
		_, err := s.Deliver(stack.As(t, "other"), stack.Unary, onTime...)
		return err
	})

	// The queue then empties as fast as it fills, so each report is as late as the last.
	delay := time.Since(stuckAt)
	made := map[string]time.Time{}
	pace := time.NewTicker(250 * time.Millisecond)
	defer pace.Stop()
	for i := range 24 {
		<-pace.C
		hostname := fmt.Sprint("late-", i)
		made[hostname] = time.Now().Add(-delay).Truncate(time.Microsecond)
		_, err := s.Deliver(stack.As(t, "b"), stack.Unary, stack.Dated(made[hostname], stack.Node(0, hostname, "8")))
		must(t, err)
	}
	s.Settle(t)
	reportedAt := map[string]time.Time{}
	for _, n := range s.Nodes(t, "b") {
		reportedAt[n.GetHostname()] = n.GetReportedAt().AsTime()
	}
	for hostname, at := range made {
		expect(t, "the error in the time of "+hostname, reportedAt[hostname].Sub(at), 0)
	}
}
