package integration

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/registry"
)

// expectLossIsTold requires that a consumer's loss is in its log and metrics, and in `muster backends`.
func expectLossIsTold(t *testing.T, s *stack.Stack, service stack.Service, topic registry.Topic) {
	t.Helper()
	p := s.Process(service)
	stack.Eventually(t, "the loss is counted", func() error { return differ(p.Metric(t, "muster_consumer_gaps_total") > 0, true) })
	expect(t, "the log tells of it", strings.Contains(p.Log(), "records were lost"), true)
	if out := s.CLI(t, "backends").Output(t); !strings.Contains(out, "Records of the "+string(topic)+" topic were lost") {
		t.Errorf("`muster backends` does not tell of it:\n%s", out)
	}
}

func sendUntilAcked(t *testing.T, c *stack.Client, backend string, messages ...*stack.Message) {
	t.Helper()
	stack.Eventually(t, "the reports are acked", func() error {
		_, err := c.Deliver(stack.As(t, backend), stack.Stream, messages...)
		return err
	})
}

func TestATopicMadeAgainHidesNothingAndAgentsResync(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{Partitions: 1})
	var reports []*stack.Message
	for i := range 1000 {
		reports = append(reports, stack.Node(i, fmt.Sprint("n", i%10), "1"))
	}
	s.Send(t, "b", reports...)
	s.Settle(t)
	idle, err := s.Listener.ListenerStream(stack.As(t, "b"))
	must(t, err)
	unary := stack.NewClient(t, s.GatewayAddr, s.ServerURL)
	unary.SendBy(t, stack.Unary, "b", stack.Use(1, "n0", "1"))

	_, err = s.Admin.DeleteTopic(t.Context(), s.TopicName(registry.NodesTopic))
	must(t, err)
	_, err = idle.Recv()
	expectCode(t, "an open stream", err, codes.Unavailable)
	_, err = unary.Deliver(stack.As(t, "b"), stack.Unary, stack.Use(1, "n0", "1"))
	expectCode(t, "a unary sender's next call", err, codes.Aborted)
	unary.SendBy(t, stack.Unary, "b", stack.Use(1, "n0", "1"))
	expectLossIsTold(t, s, stack.NodeState, registry.NodesTopic)

	newer := []*stack.Message{stack.Use(1, "n0", "1")}
	for i := range 10 {
		newer = append(newer, stack.Node(2000, fmt.Sprint("n", i), "8"))
	}
	sendUntilAcked(t, s.Client, "b", newer...)
	awaitTables(t, s.Client, "b", newer...)
}

func TestRemovalsThatRetentionTookAreAnnouncedAgain(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{})
	story := smallStory()
	s.Send(t, "b", story[:len(story)-1]...)
	s.Settle(t)
	s.Process(stack.TaskFailure).Stop(t)
	s.Send(t, "b", story[len(story)-1])
	stack.Eventually(t, "the removal is published", func() error { return differ(len(s.NodeChanges(t, "b")), 3) })
	deleted, err := s.Admin.DeleteRecords(t.Context(), s.Ends(t, registry.NodeChangesTopic).Offsets())
	must(t, err)
	deleted.Each(func(r kadm.DeleteRecordsResponse) { must(t, r.Err) })

	s.Process(stack.TaskFailure).Start(t)
	awaitTables(t, s.Client, "b", story...)
	expectLossIsTold(t, s, stack.TaskFailure, registry.NodeChangesTopic)
}

func TestWhatIsPrunedStaysGoneWhenGroupsAreRewound(t *testing.T) {
	takeTurn(t)
	brief := []string{"--keep-ended=2s", "--topic-retention=1s", "--prune-every=200ms"}
	s := stack.New(t, stack.Config{Flags: map[stack.Service][]string{
		stack.NodeState: append(brief, "--keep-history=2s"), stack.Usage: brief, stack.TaskFailure: brief,
	}})
	// The topics outlast what the consumers are told of them, as when Kafka is slow to delete.
	var names []string
	for _, topic := range registry.Topics {
		names = append(names, s.TopicName(topic))
	}
	_, err := s.Admin.CreateTopics(t.Context(), 2, 1, nil, names...)
	must(t, err)
	s.Run(t, stack.All...)
	// The node goes first, since usage prunes the report of a node that it has not heard of within --keep-ended.
	s.Send(t, "b", smallStory()[0])
	s.Settle(t)
	s.Send(t, "b", append(smallStory()[1:], stack.Use(4, "goes", "0"), stack.Pod(5, "done", "stays", "COMPLETED"))...)
	s.Settle(t)

	rows := func() (counts []int) {
		for _, table := range []string{"nodestate.nodes", "usage.nodes", "taskfailure.attempts", "nodestate.removals", "taskfailure.removals", "nodestate.history"} {
			counts = append(counts, s.Count(t, "SELECT count(*) FROM "+table))
		}
		return counts
	}
	onlyTheLive := []int{1, 1, 1, 0, 0, 0}
	stack.Eventually(t, "what has ended is pruned", func() error { return differ(rows(), onlyTheLive) })
	published := len(s.NodeChanges(t, "b")) + len(s.TaskChanges(t, "b"))

	for _, service := range stack.Consumers {
		s.Process(service).Stop(t)
		s.Rewind(t, service)
		s.Process(service).Start(t)
	}
	awaitNoLag(t, s)
	expectTables(t, s, "b", smallStory()[:3]...)
	expect(t, "rows", rows(), onlyTheLive)
	expect(t, "changes published", len(s.NodeChanges(t, "b"))+len(s.TaskChanges(t, "b")), published)
}

func TestTheTrialKilledTenTimesUnderLoadLosesNothingAcked(t *testing.T) {
	takeTurn(t)
	trial := stack.NewTrial(t, stack.TrialConfig{Flags: []string{"--group-session-timeout=1s"}})
	acked := map[string]bool{}
	for round := range 10 {
		trial.Start(t)
		stream, err := trial.Listener.ListenerStream(stack.As(t, "b"))
		must(t, err)
		var sending sync.WaitGroup
		sending.Go(func() {
			for i := 0; ; i++ {
				m := stack.Node(1, fmt.Sprintf("r%d-%d", round, i), "8")
				m.Uuid = m.GetUpdateNode().GetHostname()
				if stream.Send(m) != nil {
					return
				}
			}
		})
		for count := 1; ; count++ {
			ack, err := stream.Recv()
			if err != nil {
				expect(t, fmt.Sprint("the stream outlasts the load until the kill: ", err), count > 200 && status.Code(err) == codes.Unavailable, true)
				break
			}
			acked[ack.GetAckUuid()] = true
			if count == 200+round*50 {
				trial.Kill(t)
			}
		}
		sending.Wait()
	}
	trial.Start(t)
	stack.Eventually(t, "every acked node is listed", func() error {
		listed := 0
		for _, hostname := range each(trial.Nodes(t, "b"), (*musterv1.Node).GetHostname) {
			if acked[hostname] {
				listed++
			}
		}
		return differ(listed, len(acked))
	})
}
