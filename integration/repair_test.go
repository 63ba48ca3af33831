package integration

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/muster/integration/internal/stack"
	"example.com/muster/services/registry"
)

func TestOwnersSendAgainWhatTheirOutputTopicsLost(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{Partitions: 1})
	// loseUnread deletes all that an output topic holds, once the messages have had their effect on it.
	loseUnread := func(reader, writer stack.Service, topic registry.Topic, messages ...*stack.Message) {
		s.Settle(t)
		s.Process(reader).Stop(t)
		s.Send(t, "b", messages...)
		s.AwaitStored(t, writer)
		awaitCount(t, s, "SELECT count(*) FROM "+writer.Schema()+".outbox", 0)
		deleted, err := s.Admin.DeleteRecords(t.Context(), s.Ends(t, topic).Offsets())
		must(t, err)
		deleted.Each(func(r kadm.DeleteRecordsResponse) { must(t, r.Err) })
		s.Process(reader).Start(t)
		expectLossIsTold(t, s, reader, topic)
	}
	s.Send(t, "b", stack.Node(1, "idle", "8"), stack.Node(1, "busy", "8"), stack.Pod(2, "long", "busy", "RUNNING"))

	// usage has heard of one of these tasks, and never of the other.
	loseUnread(stack.Usage, stack.TaskFailure, registry.TaskChangesTopic,
		stack.Pod(3, "short", "busy", "RUNNING"), stack.Pod(9, "short", "busy", "COMPLETED"), stack.Pod(9, "long", "busy", "COMPLETED"))
	awaitCount(t, s, `
		SELECT count(*) FROM usage.attempts u JOIN taskfailure.v1_tasks USING (backend, task_uuid, retry_id, finished_at)`, 2)

	down := stack.Node(20, "idle", "8")
	down.GetUpdateNode().Available = false
	down.GetUpdateNode().Conditions = nil
	loseUnread(stack.TaskFailure, stack.NodeState, registry.NodeChangesTopic, down)
	awaitCount(t, s, `SELECT count(*) FROM taskfailure.v1_incidents WHERE nodes = '{idle}'`, 1)

	// A finish that is lost with no gap to show it is found by asking.
	_, err := s.DB.Exec(t.Context(), `
		WITH lost AS (UPDATE usage.attempts SET finished_at = NULL, revision = revision - 1)
		UPDATE usage.chores SET due_at = $1 WHERE name = 'reconcile running tasks'`, time.Unix(0, 0))
	must(t, err)
	// Any report has usage look for work.
	s.Send(t, "b", stack.Use(21, "busy", "1"))
	awaitCount(t, s, `
		SELECT count(*) FROM usage.attempts u JOIN taskfailure.v1_tasks USING (backend, task_uuid, retry_id, finished_at)`, 2)
}

func awaitCount(t *testing.T, s *stack.Stack, query string, want int) {
	t.Helper()
	stack.Eventually(t, query, func() error { return differ(s.Count(t, query), want) })
}
