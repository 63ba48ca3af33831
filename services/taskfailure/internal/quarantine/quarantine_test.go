package quarantine_test

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/taskfailure/internal/quarantine"
	"example.com/muster/services/taskfailure/internal/storytest"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

func TestFlags(t *testing.T) {
	run := storytest.Runner(t)

	enabled := storytest.Strict
	enabled.Enabled = true

	run("nodes are flagged for dropping out, or for failing several teams in a row", func(s *storytest.Story) {
		s.Tell(s.Dropout(10, "flaky"), s.Node(30, "flaky", "unready"),
			s.Pod(10, "a", "bad", "FAILED"), s.Pod(20, "b", "bad", "FAILED"), s.Pod(30, "c", "bad", "FAILED"),
			s.Pod(10, "d", "busy", "FAILED"), s.Pod(15, "e", "busy", "COMPLETED"),
			s.Pod(20, "f", "busy", "FAILED"), s.Pod(30, "g", "busy", "FAILED"),
			s.Pod(10, "h", "once", "RUNNING"), s.Pod(10, "i", "once", "RUNNING"), s.Pod(10, "j", "once", "RUNNING"),
			s.Node(20, "once", "unready"), s.Removal(30, "once"))
		s.Expect("flags", s.Flags(storytest.Strict), "bad failed 3 different workflows", "flaky dropped out 2 times")
		s.Tell(s.Pod(25, "k", "bad", "COMPLETED"), s.Node(25, "flaky", "cordoned"))
		s.Expect("once late reports have taken their grounds away", s.Flags(storytest.Strict))
	})

	run("quarantine keeps to its cap, and to a person's word", func(s *storytest.Story) {
		s.Tell(s.Dropout(10, "a"), s.Removal(20, "a"), s.Dropout(10, "b"), s.Dropout(20, "b"))
		s.Expect("at first", s.Flags(enabled), "a dropped out 2 times cordoned", "b dropped out 2 times capped")
		before, cordoned := s.Node(30, "a", "ready"), s.Node(40, "a", "ready")
		cordoned.NodeChanges[0].Cordon = &musterv1.Cordon{By: quarantine.Caller}
		s.Tell(before, cordoned, before)
		s.Expect("after a repeat", s.Flags(enabled), "a dropped out 2 times cordoned", "b dropped out 2 times capped")
		s.Tell(s.Node(50, "a", "ready"), s.Removal(60, "a"))
		s.Expect("after an uncordon", s.Flags(enabled), "a dropped out 3 times lifted", "b dropped out 2 times cordoned")

		clearFlag := func(node string) (*musterv1.ClearNodeFlagResponse, error) {
			return s.Manager(enabled).ClearNodeFlag(s.T.Context(), &musterv1.ClearNodeFlagRequest{Backend: s.Backend, Hostname: node})
		}
		for _, node := range []string{"a", "b"} {
			resp, err := clearFlag(node)
			ownertest.Must(s.T, err)
			ownertest.Expect(s.T, "whether it says that it uncordoned "+node, node == "b", resp.GetUncordoned())
		}
		s.Expect("uncordoned", s.NodeState.Uncordoned, "b")
		_, err := clearFlag("b")
		ownertest.Expect(s.T, "clearing again", codes.NotFound, status.Code(err))
		s.Tell(s.Removal(70, "b"))
		s.Expect("after clearing", s.Flags(enabled))
	})

	run("a node that is gone is skipped, and the attempt is audited", func(s *storytest.Story) {
		s.NodeState.CordonError = status.Error(codes.NotFound, "no such node")
		s.Tell(s.Dropout(10, "a"), s.Removal(20, "a"))
		s.Expect("flags", s.Flags(enabled), "a dropped out 2 times skipped")
		s.Expect("the audit log", s.NodeState.Audited, "NOT_FOUND")
	})
}
