package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/internal/model"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/registry"
)

// Short names keep each scenario to a few lines.
var (
	node, remove, use, pod = stack.Node, stack.Delete, stack.Use, stack.Pod
	exit, retry, label     = stack.Exit, stack.Retry, stack.Label
)

type reports = []*stack.Message

type scenario struct {
	name    string
	reports reports
	// want is the tables as describe puts them.
	want []string
	// byArrival marks an outcome that depends on the order of sending, of which the model says nothing.
	byArrival bool
}

func cordoned(n *operatorpb.UpdateNodeBody) { n.Available = false }

func stamped(timestamp string, m *stack.Message) *stack.Message {
	m.Timestamp = timestamp
	return m
}

func scenarios() []scenario {
	const lost = "FAILED_BACKEND_ERROR exit=3001 lost"
	east := time.FixedZone("", 9*3600)
	return []scenario{
		{name: "the newest report replaces the whole node",
			reports: reports{node(1, "a", "8", label("rack", "1"), label("old", "x")), node(2, "a", "4", label("rack", "2"))},
			want:    []string{"a gpus=4 rack=2"}},
		{name: "an older report does not revive a node",
			reports: reports{node(1, "a", "8"), node(2, "a", "8"), remove(3, "a"), node(1, "b", "8")},
			want:    []string{"b gpus=8"}},
		{name: "a newer report brings a node back",
			reports: reports{node(1, "a", "8"), remove(2, "a"), node(3, "a", "4")},
			want:    []string{"a gpus=4"}},
		{name: "times are compared across zones and to the microsecond",
			reports: reports{
				stamped(stack.At(1).In(east).Format(time.RFC3339), node(0, "a", "1")), node(2, "a", "2"),
				node(1, "b", "1"), stamped(stack.At(1).Add(time.Microsecond).Format(time.RFC3339Nano), node(0, "b", "2")),
			},
			want: []string{"a gpus=2", "b gpus=2"}},
		{name: "between equal times the later receipt wins", byArrival: true,
			reports: reports{node(1, "a", "8"), node(1, "a", "2"), node(1, "a", "4"), use(1, "a", "3"), use(1, "a", "1")},
			want:    []string{"a gpus=4 used=1"}},
		{name: "a time that is missing, unreadable or far ahead becomes the receipt", byArrival: true,
			reports: reports{
				stamped("", node(0, "a", "2")), node(9, "a", "1"),
				stamped("noon", node(0, "b", "2")), node(9, "b", "1"),
				stamped("2999-01-01T00:00:00Z", node(0, "c", "1")), stamped("", node(0, "c", "2")),
			},
			want: []string{"a gpus=2", "b gpus=2", "c gpus=2"}},
		{name: "a bad quantity is kept as written and the rest applies",
			reports: reports{node(1, "a", "lots", label("rack", "1")), node(1, "b", "-2")},
			want:    []string{"a gpus=lots rack=1", "b gpus=-2"}},

		{name: "the newest usage decides, and may exceed the node",
			reports: reports{use(1, "a", "2"), use(2, "a", "8"), node(3, "a", "6")},
			want:    []string{"a gpus=6 used=8"}},
		{name: "usage neither creates nor revives a node",
			reports: reports{use(1, "a", "2"), node(1, "b", "8"), remove(2, "b"), use(3, "b", "0")}},
		{name: "a removal voids usage that is not newer",
			reports: reports{
				use(1, "a", "2"), remove(2, "a"), node(4, "a", "8"),
				use(2, "b", "2"), remove(2, "b"), node(4, "b", "8"),
				use(3, "c", "2"), remove(2, "c"), node(4, "c", "8"),
			},
			want: []string{"a gpus=8", "b gpus=8", "c gpus=8 used=2"}},

		{name: "status only moves forward",
			reports: reports{pod(1, "t", "", "SCHEDULING"), pod(2, "t", "a", "RUNNING"), pod(3, "t", "a", "INITIALIZING")},
			want:    []string{"t#0 on a RUNNING"}},
		{name: "the earliest finish counts",
			reports: reports{pod(1, "t", "a", "FAILED_EVICTED", exit(3004)), pod(2, "t", "a", "COMPLETED", exit(0)), pod(1, "u", "a", "FAILED_IN_A_NEW_WAY")},
			want:    []string{"t#0 on a FAILED_EVICTED exit=3004", "u#0 on a FAILED_IN_A_NEW_WAY"}},
		{name: "a removal ends each unfinished attempt on that node alone",
			reports: reports{
				node(1, "a", "8"), node(1, "b", "8"), pod(2, "s", "a", "SCHEDULING"), pod(2, "i", "a", "INITIALIZING"),
				pod(3, "r", "a", "RUNNING"), remove(3, "a"), pod(4, "r", "b", "RUNNING", retry(1)), pod(2, "w", "", "SCHEDULING"),
			},
			want: []string{"b gpus=8", "i#0 on a " + lost, "r#0 on a " + lost, "r#1 on b RUNNING", "s#0 on a " + lost, "w#0 on  SCHEDULING"}},
		{name: "a node's return spares only the attempts that began after it left",
			reports: reports{node(1, "a", "8"), pod(2, "t", "a", "RUNNING"), remove(3, "a"), node(4, "a", "8"), pod(5, "t", "a", "RUNNING"), pod(5, "u", "a", "RUNNING")},
			want:    []string{"a gpus=8", "t#0 on a " + lost, "u#0 on a RUNNING"}},
		{name: "a success beats a loss, and so does a failure that is not later",
			reports: reports{
				pod(1, "done", "a", "RUNNING"), pod(1, "tied", "a", "RUNNING"), pod(1, "late", "a", "RUNNING"), remove(2, "a"),
				pod(3, "done", "a", "COMPLETED", exit(0)), pod(2, "tied", "a", "FAILED", exit(1)), pod(3, "late", "a", "FAILED", exit(137)),
			},
			want: []string{"done#0 on a COMPLETED exit=0", "late#0 on a " + lost, "tied#0 on a FAILED exit=1"}},
		{name: "an attempt is on the first node that is named",
			reports: reports{pod(1, "t", "a", "INITIALIZING"), pod(2, "t", "b", "RUNNING"), remove(3, "b")},
			want:    []string{"t#0 on a RUNNING"}},
		{name: "a cordon fails no task",
			reports: reports{node(1, "a", "8"), pod(2, "t", "a", "RUNNING"), node(3, "a", "8", cordoned)},
			want:    []string{"a gpus=8 unavailable", "t#0 on a RUNNING"}},
	}
}

// describe puts tables as a line for each node, then for each attempt.
func describe(tables model.Tables) []string {
	var nodes, tasks []string
	when := func(condition bool, text string) string {
		if condition {
			return " " + text
		}
		return ""
	}
	for hostname, n := range tables.Nodes {
		line := hostname + " gpus=" + n.Allocatable[stack.GPU] + when(n.UsageKnown, "used="+n.Usage[stack.GPU]) + when(!n.Available, "unavailable")
		for _, name := range slices.Sorted(maps.Keys(n.Labels)) {
			line += " " + name + "=" + n.Labels[name]
		}
		nodes = append(nodes, line)
	}
	for a, task := range tables.Tasks {
		tasks = append(tasks, fmt.Sprintf("%s#%d on %s %s", a.Task, a.Retry, task.Node, task.Status)+
			when(task.ExitCode != model.NoExitCode, fmt.Sprint("exit=", task.ExitCode))+when(task.Lost, "lost"))
	}
	slices.Sort(nodes)
	slices.Sort(tasks)
	return append(nodes, tasks...)
}

// A telling is a scenario sent in one order, by one method, as its own backend. All use the same
// names for nodes and tasks, so they also show that backends keep apart.
type telling struct {
	scenario
	backend, how string
}

func tellScenarios(t *testing.T, c *stack.Client) (tellings []telling) {
	t.Helper()
	for _, method := range stack.Methods {
		for _, sc := range scenarios() {
			tell := func(order string, messages reports) {
				backend := fmt.Sprintf("rules-%d", len(tellings))
				c.SendBy(t, method, backend, messages...)
				tellings = append(tellings, telling{sc, backend, fmt.Sprintf("%s (%s, by %s)", sc.name, order, method)})
			}
			tell("in order", sc.reports)
			if !sc.byArrival {
				reversed := slices.Clone(sc.reports)
				slices.Reverse(reversed)
				tell("reversed and repeated", slices.Repeat(reversed, 2))
			}
		}
	}
	return tellings
}

func (tl telling) differs(t *testing.T, c *stack.Client) error {
	if err := differ(describe(model.Observed(c.Nodes(t, tl.backend), c.Tasks(t, tl.backend))), tl.want); err != nil {
		return fmt.Errorf("%s: %w", tl.how, err)
	}
	return nil
}

func TestTheModelFollowsTheRules(t *testing.T) {
	for _, sc := range scenarios() {
		if !sc.byArrival {
			expect(t, sc.name, describe(model.Compute(sc.reports)), sc.want)
		}
	}
}

func TestTablesFollowTheRules(t *testing.T) {
	takeTurn(t)
	for _, encoding := range stack.Encodings {
		t.Run(string(encoding), func(t *testing.T) {
			t.Parallel()
			s := stack.Start(t, stack.Config{Encoding: encoding})
			tellings := tellScenarios(t, s.Client)
			s.Settle(t)
			for _, tl := range tellings {
				if err := tl.differs(t, s.Client); err != nil {
					t.Error(err)
				}
			}
			for _, topic := range []registry.Topic{registry.NodesTopic, registry.NodeChangesTopic, registry.TaskChangesTopic} {
				expect(t, "the encoding of "+string(topic), stack.EncodingOf(s.Records(t, topic)[0]), encoding)
			}

			withBackend(t, "a loss names the node and the reason", func(t *testing.T, backend string) {
				s.Send(t, backend, pod(1, "t", "gpu-17", "RUNNING"), remove(2, "gpu-17"))
				s.Settle(t)
				task := s.Tasks(t, backend)[0]
				expect(t, "the cause", task.GetCause(), "node_removed")
				if message := task.GetMessage(); !strings.Contains(message, "gpu-17") || !strings.Contains(message, "deleted") {
					t.Errorf("the message is %q", message)
				}
			})
			withBackend(t, "bad quantities are flagged and free stops at zero", func(t *testing.T, backend string) {
				s.Send(t, backend, node(1, "a", "lots"), use(1, "a", "1"), node(1, "b", "6"), use(1, "b", "8"), node(1, "c", "8"))
				s.Settle(t)
				nodes := s.Nodes(t, backend)
				expect(t, "flags", each(nodes, (*musterv1.Node).GetInvalidQuantities), [][]string{{stack.GPU}, nil, nil})
				expect(t, "free", each(nodes, (*musterv1.Node).GetFree), []map[string]string{nil, {stack.GPU: "0"}, nil})
			})
			withBackend(t, "a body cannot speak for another backend", func(t *testing.T, backend string) {
				s.Send(t, backend, pod(1, "t", "a", "RUNNING"))
				s.Send(t, backend+"-other", pod(2, "t", "a", "FAILED", func(p *operatorpb.UpdatePodBody) { p.Backend = backend }))
				expectTables(t, s, backend, pod(1, "t", "a", "RUNNING"))
				expectTables(t, s, backend+"-other", pod(2, "t", "a", "FAILED"))
			})
		})
	}
}
