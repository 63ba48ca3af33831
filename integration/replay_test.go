package integration

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/registry"
)

// traces returns the paths of public traces, which are not part of the repository.
func traces(t *testing.T, names ...string) []string {
	t.Helper()
	dir := os.Getenv("MUSTER_TEST_TRACES")
	return each(names, func(name string) string {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path); err != nil {
			t.Skipf("this test needs a public trace (see docs/simulate-and-replay.md, and set MUSTER_TEST_TRACES): %v", err)
		}
		return path
	})
}

func TestReplayOfTheAlibabaTrace(t *testing.T) {
	takeTurn(t)
	files := traces(t, "openb/openb_node_list_gpu_node.csv", "openb/openb_pod_list_default.csv")
	s := stack.Start(t, stack.Config{})
	s.CLI(t, "replay", append(files, "--backend=alibaba")...).Output(t)
	s.Settle(t)

	nodes, gpus := s.Nodes(t, "alibaba"), 0
	for _, n := range nodes {
		count, err := strconv.Atoi(n.GetAllocatable()[stack.GPU])
		must(t, err)
		gpus += count
	}
	expect(t, "nodes", len(nodes), 1213)
	expect(t, "GPUs", gpus, 6212)
	expect(t, "attempts", len(s.Tasks(t, "alibaba")), 8152)
	expect(t, "attempts in the CLI, which reads several pages", len(readCSV(t, s.CLI(t, "tasks", "--output=csv")))-1, 8152)
	expect(t, "dead letters", len(s.Records(t, registry.DeadLettersTopic)), 0)
}

func TestReplayOfTheFaultTrace(t *testing.T) {
	takeTurn(t)
	files := traces(t, "infinitehbd/fault_trace.json")
	s := stack.Start(t, stack.Config{})
	s.CLI(t, "replay", append(files, "--backend=faults")...).Output(t)
	s.Settle(t)

	changes := nodeChanges(t, s, "faults")
	slices.SortStableFunc(changes, func(a, b *musterv1.NodeChange) int {
		timeOf := func(c *musterv1.NodeChange) int64 {
			return cmp.Or(c.GetRemoval().GetTime(), c.GetNode().GetReportedAt()).AsTime().UnixMicro()
		}
		return cmp.Compare(timeOf(a), timeOf(b))
	})
	touched, away, mostAway := map[string]bool{}, map[string]bool{}, 0
	for _, c := range changes {
		if hostname := c.GetNode().GetHostname(); c.GetNode().GetExists() {
			delete(away, hostname)
		} else {
			touched[hostname], away[hostname] = true, true
		}
		mostAway = max(mostAway, len(away))
	}
	expect(t, "nodes that left", len(touched), 231)
	expect(t, "most away at once", mostAway, 35)
	expect(t, "nodes at the end", len(s.Nodes(t, "faults")), 231-len(away))
}

func TestASimulatedFleetReportsNothingBad(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{})
	s.CLI(t, "simulate", "--backends=2", "--nodes=20", "--duration=1s", "--first-failure=1h", "--failure-interval=0").Output(t)
	s.Settle(t)
	expect(t, "nodes", len(s.Nodes(t, "")), 20)
	if len(s.Tasks(t, "")) == 0 {
		t.Error("there are no tasks")
	}
	expect(t, "dead letters", len(s.Records(t, registry.DeadLettersTopic)), 0)
}
