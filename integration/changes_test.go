package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	"example.com/muster/integration/internal/model"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/registry"
)

type change interface {
	proto.Message
	GetRevision() int64
}

// withoutRepeats drops what at-least-once delivery repeated, as any reader does. A revision that
// does not rise must be such a repeat.
func withoutRepeats[C change](t *testing.T, changes []C, keyOf func(C) string) (fresh []C) {
	t.Helper()
	byKey := map[string][]C{}
	for _, c := range changes {
		earlier := byKey[keyOf(c)]
		if len(earlier) == 0 || c.GetRevision() > earlier[len(earlier)-1].GetRevision() {
			byKey[keyOf(c)], fresh = append(earlier, c), append(fresh, c)
		} else if !slices.ContainsFunc(earlier, func(e C) bool { return proto.Equal(e, c) }) {
			t.Errorf("the revision of %s did not rise, and yet this is no repeat: %v", keyOf(c), c)
		}
	}
	return fresh
}

func nodeChanges(t *testing.T, s *stack.Stack, backend string) []*musterv1.NodeChange {
	t.Helper()
	return withoutRepeats(t, s.NodeChanges(t, backend), func(c *musterv1.NodeChange) string { return c.GetNode().GetHostname() })
}

func taskChanges(t *testing.T, s *stack.Stack, backend string) []*musterv1.TaskChange {
	t.Helper()
	return withoutRepeats(t, s.TaskChanges(t, backend), func(c *musterv1.TaskChange) string { return c.GetTask().GetTaskUuid() })
}

// transitions lists each change of status, as "KIND STATUS".
func transitions(t *testing.T, s *stack.Stack, backend string) (all []string) {
	t.Helper()
	for _, c := range taskChanges(t, s, backend) {
		if c.GetKind() == "status" || c.GetKind() == "correction" {
			all = append(all, c.GetKind()+" "+c.GetTask().GetStatus())
		}
	}
	return all
}

// expectOutput requires that a reader of the output topics alone learns what the reports mean.
func expectOutput(t *testing.T, s *stack.Stack, backend string, history reports) {
	t.Helper()
	states := map[string]*musterv1.NodeState{}
	announced, sent := map[string]bool{}, map[string]bool{}
	for _, c := range nodeChanges(t, s, backend) {
		states[c.GetNode().GetHostname()] = c.GetNode()
		if c.GetRemoval() != nil {
			announced[fmt.Sprint(c.GetNode().GetHostname(), " at ", c.GetRemoval().GetTime().AsTime().UTC())] = true
		}
	}
	for _, m := range history {
		if m.GetUpdateNode().GetDelete() {
			sent[fmt.Sprint(m.GetUpdateNode().GetHostname(), " at ", model.TimeOf(m).UTC())] = true
		}
	}
	expect(t, "the removals published", announced, sent)

	var nodes []*musterv1.Node
	for _, n := range states {
		if n.GetExists() {
			nodes = append(nodes, &musterv1.Node{
				Hostname: n.GetHostname(), Available: n.GetAvailable(), Conditions: n.GetConditions(),
				Labels: n.GetLabels(), Taints: n.GetTaints(), Allocatable: n.GetAllocatable(),
			})
		}
	}
	changes := taskChanges(t, s, backend)
	expectCorrectionsLink(t, changes)
	withoutUsage := slices.DeleteFunc(slices.Clone(history), func(m *stack.Message) bool { return m.GetUpdateNodeUsage() != nil })
	expect(t, "a reader's tables", model.Observed(nodes, each(changes, (*musterv1.TaskChange).GetTask)), model.Compute(withoutUsage))
}

// expectCorrectionsLink requires that an outcome changes only by a correction that names it.
func expectCorrectionsLink(t *testing.T, changes []*musterv1.TaskChange) {
	t.Helper()
	latest := map[model.Attempt]*musterv1.TaskChange{}
	for _, c := range changes {
		attempt := model.Attempt{Task: c.GetTask().GetTaskUuid(), Retry: c.GetTask().GetRetryId()}
		before := latest[attempt]
		expect(t, fmt.Sprint("the previous status of ", attempt), c.GetPreviousStatus(), before.GetTask().GetStatus())
		switch finished := model.Finished(before.GetTask().GetStatus()); {
		case c.GetKind() == "details" || c.GetKind() == "snapshot":
			expect(t, fmt.Sprint("the status of ", attempt), c.GetTask().GetStatus(), before.GetTask().GetStatus())
			continue
		case finished:
			expect(t, fmt.Sprint("a new outcome of ", attempt), []string{c.GetKind(), c.GetSupersedes()}, []string{"correction", before.GetId()})
		default:
			expect(t, fmt.Sprint("a step of ", attempt), []string{c.GetKind(), c.GetSupersedes()}, []string{"status", ""})
		}
		latest[attempt] = c
	}
}

func TestRandomHistoriesOverTwoReplicasMatchTheModel(t *testing.T) {
	takeTurn(t)
	s := stack.New(t, stack.Config{Partitions: 4})
	s.Run(t, slices.Repeat(stack.All, 2)...)
	s.AwaitBalance(t)
	clients := []*stack.Client{s.Client, stack.NewClient(t, s.Replicas(stack.Gateway)[1].GRPCAddr, "http://"+s.Replicas(stack.API)[1].HTTPAddr)}

	for seed := range uint64(6) {
		withBackend(t, fmt.Sprint("seed ", seed), func(t *testing.T, backend string) {
			generator := model.NewGenerator(seed)
			history := generator.History(stack.At(0), 400)
			for i, burst := range slices.Collect(slices.Chunk(generator.Scramble(history), 40)) {
				clients[i%2].Send(t, backend, burst...)
				if i == 6 {
					// Outcomes are published on half the evidence, so the rest must correct some.
					s.Settle(t)
				}
			}
			s.Settle(t)
			for _, c := range clients {
				must(t, tablesDiffer(c, backend, history))
			}
			expectOutput(t, s, backend, history)
			if !slices.ContainsFunc(s.TaskChanges(t, backend), func(c *musterv1.TaskChange) bool { return c.GetKind() == "correction" }) {
				t.Error("the history was too tame to need a correction")
			}
		})
	}
}

func TestChangesArePublishedOnce(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{})
	oneByOne := func(t *testing.T, backend string, messages ...*stack.Message) {
		t.Helper()
		for _, m := range messages {
			s.Send(t, backend, m)
			s.Settle(t)
		}
	}
	kinds := func(t *testing.T, backend string) []string {
		return each(nodeChanges(t, s, backend), func(c *musterv1.NodeChange) string {
			return fmt.Sprint(c.GetKind(), " exists=", c.GetNode().GetExists())
		})
	}
	const loss = "status " + model.LostStatus

	withBackend(t, "an unchanged report publishes nothing, and still advances the time", func(t *testing.T, backend string) {
		oneByOne(t, backend, node(1, "a", "8"), pod(1, "t", "a", "RUNNING"), node(5, "a", "8"), pod(5, "t", "a", "RUNNING"), node(3, "a", "8"))
		expect(t, "node changes", kinds(t, backend), []string{"added exists=true"})
		expect(t, "task changes", len(taskChanges(t, s, backend)), 1)
		expect(t, "history rows", s.Count(t, "SELECT count(*) FROM nodestate.v1_node_history WHERE backend = $1", backend), 1)
		expect(t, "the node's time", s.Nodes(t, backend)[0].GetReportedAt().AsTime(), stack.At(5))
	})
	withBackend(t, "a late report publishes only the episode that it reveals", func(t *testing.T, backend string) {
		oneByOne(t, backend, node(1, "a", "8"), node(5, "a", "8"), node(3, "a", "4"))
		expect(t, "node changes", kinds(t, backend), []string{"added exists=true", "snapshot exists=true"})
		last := nodeChanges(t, s, backend)[1]
		expect(t, "the node's GPUs", last.GetNode().GetAllocatable()[stack.GPU], "8")
		expect(t, "episodes", each(last.GetEpisodes(), (*musterv1.NodeEpisode).GetEvent), []string{"node_lost_gpus"})
		expect(t, "history rows", s.Count(t, "SELECT count(*) FROM nodestate.v1_node_history WHERE backend = $1", backend), 1)
	})
	withBackend(t, "a removal heard after the return says that the node exists", func(t *testing.T, backend string) {
		oneByOne(t, backend, node(1, "a", "8"), node(3, "a", "4"), remove(2, "a"), remove(4, "a"))
		expect(t, "node changes", kinds(t, backend), []string{"added exists=true", "changed exists=true", "removed exists=true", "removed exists=false"})
	})
	withBackend(t, "a finished pod reported as pending again stays finished", func(t *testing.T, backend string) {
		done := pod(5, "t", "a", "COMPLETED", exit(0))
		story := reports{done, pod(4, "t", "a", "RUNNING"), done, pod(6, "t", "a", "SCHEDULING"), pod(7, "t", "a", "COMPLETED", exit(0)), remove(8, "a")}
		oneByOne(t, backend, story...)
		expect(t, "transitions", transitions(t, s, backend), []string{"status COMPLETED"})
		expectTables(t, s, backend, story...)
	})
	withBackend(t, "a task ends once when its node is deleted with no word of its pod", func(t *testing.T, backend string) {
		gone := remove(3, "a")
		oneByOne(t, backend, node(1, "a", "8"), pod(2, "t", "a", "RUNNING"), gone, gone, remove(4, "a"))
		expect(t, "transitions", transitions(t, s, backend), []string{"status RUNNING", loss})
		expect(t, "the cause", s.Tasks(t, backend)[0].GetCause(), "node_removed")
	})
	withBackend(t, "a task ends once when the deletion is heard first", func(t *testing.T, backend string) {
		running := pod(2, "t", "a", "RUNNING")
		oneByOne(t, backend, node(1, "a", "8"), remove(3, "a"), running, running)
		ends := slices.DeleteFunc(transitions(t, s, backend), func(step string) bool { return step == "status RUNNING" })
		expect(t, "endings", ends, []string{loss})
		expect(t, "the cause", s.Tasks(t, backend)[0].GetCause(), "node_removed")
	})
	withBackend(t, "a late success corrects a loss", func(t *testing.T, backend string) {
		story := reports{pod(1, "t", "a", "RUNNING"), remove(3, "a"), pod(2, "t", "a", "COMPLETED", exit(0))}
		oneByOne(t, backend, story...)
		expect(t, "transitions", transitions(t, s, backend), []string{"status RUNNING", loss, "correction COMPLETED"})
		expectOutput(t, s, backend, story)
	})
	withBackend(t, "records are keyed by node and by task", func(t *testing.T, backend string) {
		oneByOne(t, backend, node(1, "a", "8"), pod(1, "t", "a", "RUNNING"))
		for topic, key := range map[registry.Topic]string{registry.NodeChangesTopic: "/a", registry.TaskChangesTopic: "/task:t", registry.TasksTopic: "/a"} {
			if !slices.ContainsFunc(s.Records(t, topic), func(r *kgo.Record) bool { return string(r.Key) == backend+key }) {
				t.Errorf("%s has no record with the key %s", topic, backend+key)
			}
		}
	})
}
