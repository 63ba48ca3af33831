package benchmark

import (
	"fmt"
	"testing"
	"time"

	"example.com/muster/integration/internal/stack"
)

// BenchmarkFlaps has task-failure read a backlog of one node's flaps, and times another backend's failure behind it.
func BenchmarkFlaps(b *testing.B) {
	const flaps = 9500
	in := newSite(b).install(b, stack.Protobuf, stack.All...)
	in.Process(stack.TaskFailure).Stop(b)
	var backlog []*stack.Message
	for i := range flaps {
		at := stack.At(0).Add(time.Duration(i) * 300 * time.Millisecond)
		backlog = append(backlog, stack.Dated(at, stack.Node(0, "n", "8")), stack.Dated(at.Add(100*time.Millisecond), stack.Node(0, "n", "8", stack.NotReady)))
	}
	in.Send(b, "flapping", backlog...)
	in.Send(b, "other", stack.Node(0, "n", "8"), stack.Pod(1, "t", "n", "RUNNING"), stack.Delete(2, "n"))
	in.AwaitStored(b, stack.NodeState)

	began := time.Now()
	in.Process(stack.TaskFailure).Launch(b)
	await := func(what, query string, want int) {
		stack.Eventually(b, what, func() error {
			if got := in.Count(b, query); got != want {
				return fmt.Errorf("there are %d", got)
			}
			return nil
		})
		figures.add("behind 9,500 flaps, seconds until "+what, time.Since(began).Seconds())
	}
	await("another backend's task is in an incident", `SELECT count(incident_id) FROM taskfailure.v1_tasks`, 1)
	await("every flap is in an incident", `SELECT count(incident_id) FROM taskfailure.failures WHERE backend = 'flapping'`, flaps)
}
