package attempts_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/taskfailure/internal/attempts"
	"example.com/muster/services/taskfailure/internal/attempts/rule"
	"example.com/muster/services/taskfailure/internal/storytest"
)

// fakeNodeState answers for any backend.
type fakeNodeState struct {
	musterv1.NodeStateServiceClient
	// counted is the listening time for each removed node.
	counted map[string]time.Duration
	dead    []*musterv1.NodeRef
}

func (f *fakeNodeState) TimeAbsences(
	_ context.Context, req *musterv1.TimeAbsencesRequest, _ ...grpc.CallOption,
) (*musterv1.TimeAbsencesResponse, error) {
	resp := &musterv1.TimeAbsencesResponse{}
	for _, node := range req.GetNodes() {
		if counted, removed := f.counted[node.GetHostname()]; removed {
			absence := &musterv1.Absence{Node: node, RemovedAt: timestamppb.New(ownertest.At(1)), Counted: durationpb.New(counted)}
			resp.Absences = append(resp.Absences, absence)
		}
	}
	return resp, nil
}

func (f *fakeNodeState) ListDeadNodes(
	context.Context, *musterv1.ListDeadNodesRequest, ...grpc.CallOption,
) (*musterv1.ListDeadNodesResponse, error) {
	return &musterv1.ListDeadNodesResponse{Nodes: f.dead}, nil
}

func newTimers(s *storytest.Story, nodeState *fakeNodeState) attempts.TimerRunner {
	return attempts.TimerRunner{
		Timers:    rule.Timers{ReturnWithin: time.Hour, DeadAfter: 6 * time.Hour},
		Outbox:    s.Tables.Outbox,
		NodeState: nodeState,
		CatchUp:   storytest.CaughtUp,
	}
}

// passAnHour moves the start of each timer back.
func passAnHour(s *storytest.Story) {
	_, err := s.Tables.DB.Exec(s.T.Context(), `
		UPDATE taskfailure.attempts
		SET awaiting_node_since = awaiting_node_since - interval '1 hour', placed_seen_at = placed_seen_at - interval '1 hour'
		WHERE backend = $1`, s.Backend)
	ownertest.Must(s.T, err)
}

func waiting(s *storytest.Story) []string {
	return s.Rows(`SELECT DISTINCT node FROM taskfailure.attempts WHERE backend = $1 AND awaiting_node_since IS NOT NULL ORDER BY 1`)
}

func TestTimers(t *testing.T) {
	run := storytest.Runner(t)

	run("a task is lost only if its removed node has been listened for", func(s *storytest.Story) {
		for _, node := range []string{"back", "gone", "outage"} {
			s.Tell(s.Removal(1, node), s.Pod(10, "on-"+node, node, "RUNNING"))
		}
		passAnHour(s)
		s.Tell(s.Pod(20, "new", "gone", "RUNNING"))
		timers := newTimers(s, &fakeNodeState{counted: map[string]time.Duration{"gone": time.Hour, "outage": 0}})
		_, err := timers.CheckRemovedNodes(s.T.Context())
		ownertest.Must(s.T, err)
		s.Expect("causes", causes(s), "new reported", "on-back reported", "on-gone node_absent", "on-outage reported")
		s.Expect("nodes still waited for", waiting(s), "gone", "outage")
	})

	run("a dead node loses its tasks once the topic is read, except one that has just come", func(s *storytest.Story) {
		s.Tell(s.Pod(0, "old", "dead", "RUNNING"), s.Pod(0, "done", "dead", "RUNNING"), s.Pod(0, "elsewhere", "well", "RUNNING"))
		passAnHour(s)
		s.Tell(s.Pod(10, "new", "dead", "RUNNING"))
		timers := newTimers(s, &fakeNodeState{dead: []*musterv1.NodeRef{{Backend: s.Backend, Hostname: "dead"}}})
		timers.CatchUp = func(ctx context.Context) error { return s.Tables.Write(ctx, s.Pod(5, "done", "dead", "COMPLETED")) }
		_, err := timers.CheckDeadNodes(s.T.Context())
		ownertest.Must(s.T, err)
		s.Expect("causes", causes(s), "done reported", "elsewhere reported", "new reported", "old node_not_ready")
	})

	run("more than a transaction of tasks that must wait does not hold up one that is due", func(s *storytest.Story) {
		batch := s.Pod(10, "due", "z", "RUNNING")
		for i := range 2001 {
			batch.Reports = append(batch.Reports, s.Pod(10, fmt.Sprint("t", i), "a", "RUNNING").Reports...)
		}
		s.Tell(s.Removal(1, "a"), s.Removal(1, "z"), batch)
		passAnHour(s)
		timers := newTimers(s, &fakeNodeState{counted: map[string]time.Duration{"a": 0, "z": time.Hour}})
		_, err := timers.CheckRemovedNodes(s.T.Context())
		ownertest.Must(s.T, err)
		s.Expect("lost", s.Rows(`SELECT task_uuid FROM taskfailure.v1_tasks WHERE backend = $1 AND finished_at IS NOT NULL`), "due")
		s.Expect("nodes still waited for", waiting(s), "a")
	})
}
