package benchmark

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/registry"
)

const steadyRate = 2000

func milliseconds(since time.Time) float64 { return float64(time.Since(since).Microseconds()) / 1000 }

// slowestP95 takes the samples from some kinds of request in turn, records each kind's p95, and returns the highest.
func slowestP95(prefix string, kinds []string, ask func(kind string, round int)) (slowest float64) {
	took := map[string][]float64{}
	for round := 0; round*len(kinds) < samples; round++ {
		for _, kind := range kinds {
			began := time.Now()
			ask(kind, round)
			took[kind] = append(took[kind], milliseconds(began))
		}
	}
	for _, kind := range kinds {
		figures.add(prefix+kind+", p95 in ms", percentile(took[kind], 95))
		slowest = max(slowest, percentile(took[kind], 95))
	}
	return slowest
}

func BenchmarkLatency(b *testing.B) {
	in := newSite(b).install(b, stack.Protobuf, stack.All...)
	in.warmUp(b, 200_000)
	b.Run("steady", func(b *testing.B) {
		const lasts = 20
		steady := func(seconds int) func() load {
			return startLoad(b, in.args("--kind=mixed", "--acks-only", fmt.Sprint("--rate=", steadyRate), fmt.Sprint("--messages=", seconds*steadyRate)))
		}
		// Small batches take other paths through the broker, which its JVM has yet to compile.
		steady(60)()
		for range *runs {
			figures.add(steadyCPU, 100*steadyRate*steady(lasts)().cpuEach())
		}
		p := in.newProbe(b, "probe")
		var visible, failed []float64
		for len(failed) < samples {
			wait := steady(lasts)
			for end := time.Now().Add(lasts * time.Second); time.Now().Before(end); {
				v, f := p.story(b, fmt.Sprint("n", len(failed)))
				visible, failed = append(visible, v...), append(failed, f)
			}
			wait()
		}
		b.Logf("%d reports and %d deletes were timed", len(visible), len(failed))
		figures.add("report to visible, p50 in ms", percentile(visible, 50))
		figures.add(visibleP99, percentile(visible, 99))
		figures.add("node delete to task failure, p50 in ms", percentile(failed, 50))
		figures.add(failureP99, percentile(failed, 99))
	})
	b.Run("mass failure", func(b *testing.B) {
		const nodes, tasksEach = 1000, 8
		for run := range *runs {
			p := in.newProbe(b, fmt.Sprint("rack-", run))
			var setting, deletes []*stack.Message
			for n := range nodes {
				node := fmt.Sprint("n", n)
				setting, deletes = append(setting, stack.Node(1, node, "8")), append(deletes, stack.Delete(3, node))
				for t := range tasksEach {
					setting = append(setting, stack.Pod(2, fmt.Sprint(node, "-", t), node, "RUNNING"))
				}
			}
			in.Send(b, p.backend, setting...)
			in.awaitQuiet(b)
			began := time.Now()
			in.Send(b, p.backend, deletes...)
			p.awaitFailures(b, nodes*tasksEach)
			figures.add(massFailure, time.Since(began).Seconds())
			in.Settle(b)
		}
	})
}

// A probe follows its own backend's reports to the API and to task-changes.
type probe struct {
	installation
	backend string
	changes *kgo.Client
}

func (in installation) newProbe(b *testing.B, backend string) probe {
	ends := in.Ends(b, registry.TaskChangesTopic).KOffsets()
	changes, err := kgo.NewClient(kgo.SeedBrokers(in.kafka.Brokers()...), kgo.ConsumePartitions(ends))
	must(b, err)
	b.Cleanup(changes.Close)
	return probe{in, backend, changes}
}

// story times a node's report, its usage and its task's until each is visible, and then its deletion.
func (p probe) story(b *testing.B, name string) (visible []float64, failed float64) {
	for _, step := range []struct {
		report      *stack.Message
		path, shows string
	}{
		{stack.Node(1, name, "8"), "/v1/nodes?hostname=", `"hostname"`},
		{stack.Use(2, name, "7654321"), "/v1/nodes?hostname=", "7654321"},
		{stack.Pod(2, name, name, "RUNNING"), "/v1/tasks?task_uuid=", "RUNNING"},
	} {
		began := time.Now()
		p.SendBy(b, stack.Unary, p.backend, step.report)
		for !bytes.Contains(p.get(b, step.path+name+"&backend="+p.backend), []byte(step.shows)) {
			time.Sleep(5 * time.Millisecond)
		}
		visible = append(visible, milliseconds(began))
	}
	began := time.Now()
	p.SendBy(b, stack.Unary, p.backend, stack.Delete(3, name))
	p.awaitFailures(b, 1)
	return visible, milliseconds(began)
}

func (p probe) awaitFailures(b *testing.B, count int) {
	failed := map[string]bool{}
	for ctx := stack.Context(b); len(failed) < count; {
		fetches := p.changes.PollFetches(ctx)
		must(b, fetches.Err())
		for r := range fetches.RecordsAll() {
			if bytes.HasPrefix(r.Key, []byte(p.backend+"/")) && stack.Decode[*musterv1.TaskChange](b, r).GetTask().GetCause() == "node_removed" {
				failed[string(r.Key)] = true
			}
		}
	}
}

func (in installation) get(b *testing.B, path string) []byte {
	resp, err := http.Get(in.ServerURL + path)
	must(b, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(b, err)
	if resp.StatusCode != http.StatusOK {
		b.Fatalf("GET %s: %s", path, body)
	}
	return body
}
