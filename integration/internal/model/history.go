package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	operatorpb "example.com/muster/proto/operator"
)

// A Generator makes histories. The same seed gives the same ones.
type Generator struct{ rand *rand.Rand }

// NewGenerator returns a generator, which is not safe for concurrent use.
func NewGenerator(seed uint64) Generator { return Generator{rand.New(rand.NewPCG(seed, 0))} }

// History returns about length reports, a millisecond apart from start. They are about few nodes and
// tasks, so that most rules meet. A report of a pod or of usage may have the very time of a removal.
func (g Generator) History(start time.Time, length int) (reports []*operatorpb.ListenerMessage) {
	hosts := max(2, length/25)
	for step := range length {
		add := func(m *operatorpb.ListenerMessage) {
			m.Uuid = fmt.Sprintf("%016x%016x", g.rand.Uint64(), g.rand.Uint64())
			m.Timestamp = g.format(start.Add(time.Duration(step) * time.Millisecond))
			reports = append(reports, m)
		}
		host := g.rand.IntN(hosts)
		switch roll := g.rand.IntN(100); {
		case roll < 20:
			add(g.node(host, false))
		case roll < 35:
			add(g.usage(host))
		case roll < 93:
			// One more host than is ever reported.
			add(g.pod(g.rand.IntN(hosts+1), hosts))
		default:
			add(g.node(host, true))
			if g.oneIn(3) {
				add(g.usage(host))
			}
			if g.oneIn(2) {
				add(g.pod(host, hosts))
			}
		}
	}
	return reports
}

// Scramble returns the reports in a random order, about a third of them more than once.
func (g Generator) Scramble(reports []*operatorpb.ListenerMessage) []*operatorpb.ListenerMessage {
	scrambled := slices.Clone(reports)
	for range len(reports) / 3 {
		scrambled = append(scrambled, pick(g, reports...))
	}
	g.rand.Shuffle(len(scrambled), func(i, j int) { scrambled[i], scrambled[j] = scrambled[j], scrambled[i] })
	return scrambled
}

func pick[T any](g Generator, choices ...T) T { return choices[g.rand.IntN(len(choices))] }

func (g Generator) oneIn(n int) bool { return g.rand.IntN(n) == 0 }

func hostname(host int) string { return "n" + strconv.Itoa(host) }

func (g Generator) format(at time.Time) string {
	if g.oneIn(2) {
		return at.UTC().Format("2006-01-02T15:04:05.999999")
	}
	return at.In(time.FixedZone("", pick(g, 0, -8*3600, 5*3600+1800))).Format(time.RFC3339Nano)
}

func (g Generator) resources() map[string]string {
	resources := map[string]string{"cpu": pick(g, "0", "95", "1500m")}
	if !g.oneIn(3) {
		resources["nvidia.com/gpu"] = pick(g, "0", "4", "8", "-1", "many")
	}
	return resources
}

func (g Generator) node(host int, deleted bool) *operatorpb.ListenerMessage {
	node := &operatorpb.UpdateNodeBody{
		Hostname: hostname(host), Delete: deleted, Available: !g.oneIn(4), AllocatableFields: g.resources(),
		Conditions:  pick(g, []string{"Ready"}, []string{"DiskPressure", "Ready"}, nil),
		LabelFields: pick(g, map[string]string{"rack": "a"}, map[string]string{"rack": "b", "spare": ""}, nil),
	}
	if g.oneIn(4) {
		node.Taints = []*operatorpb.Taint{{Key: "repair", Value: pick(g, "", "soon"), Effect: "NoSchedule"}}
	}
	return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: node}}
}

func (g Generator) usage(host int) *operatorpb.ListenerMessage {
	return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{
		Hostname: hostname(host), UsageFields: g.resources(), NonWorkflowUsageFields: g.resources(),
	}}}
}

// pod reports one of the attempts that mostly run on the host.
func (g Generator) pod(host, hosts int) *operatorpb.ListenerMessage {
	task := fmt.Sprintf("t%d-%d", host, g.rand.IntN(3))
	pod := &operatorpb.UpdatePodBody{
		WorkflowUuid: "w" + task, TaskUuid: task, RetryId: g.rand.Int32N(2), Node: hostname(host),
		Status: pick(g, steps...), ExitCode: NoExitCode,
	}
	if g.oneIn(3) {
		pod.Status = pick(g, "COMPLETED", "FAILED", "FAILED_EVICTED", LostStatus)
		pod.ExitCode, pod.Message = pick[int32](g, NoExitCode, 0, 137), "finish "+strconv.Itoa(g.rand.IntN(1000))
	}
	if g.oneIn(5) {
		pod.Node = pick(g, "", "", hostname(g.rand.IntN(hosts)))
	}
	return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdatePod{UpdatePod: pod}}
}
