package benchmark

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/internal/stack"
)

const (
	sumsP95 = "capacity, fit and the map at 100,000 nodes, slowest p95 in ms"
	sumsAge = "oldest answer of capacity at 100,000 nodes, in ms"
)

// A question is a request that covers the whole fleet. One with a body is a POST.
type question struct{ name, path, body string }

var fleetQuestions = []question{
	{name: "capacity by backend", path: "/v1/capacity?group_by=backend"},
	{name: "capacity by pool", path: "/v1/capacity?group_by=pool"},
	{name: "fit", path: "/v1/fit", body: `{"requests": {"nvidia.com/gpu": "2", "cpu": "16"}, "tolerations": [` + toleratesGPUs + `]}`},
	{name: "the map", path: "/v1/node-map"},
}

const toleratesGPUs = `{"key": "nvidia.com/gpu", "operator": "Exists"}`

// BenchmarkFleetSums asks about 100,000 nodes while each changes its labels every 5 minutes, and its usage every 30 s.
func BenchmarkFleetSums(b *testing.B) {
	const (
		fleet               = "--backends=200 --nodes=100000 --acks-only "
		nodeRate, usageRate = 340, 3360
		loadFor             = 5 * time.Minute
		rounds              = 250
	)
	in := newSite(b).install(b, stack.Protobuf, stack.All...)
	in.load(b, fleet+"--kind=node --messages=100000")
	in.load(b, fleet+"--kind=usage --messages=100000")
	in.defineZonePools(b)
	in.awaitQuiet(b)
	// Autovacuum would have done this for tables that had grown at any real rate.
	_, err := in.DB.Exec(b.Context(), "VACUUM ANALYZE")
	must(b, err)

	steady := func(kind string, rate int) func() load {
		flags := fmt.Sprintf("%s --kind=%s --rate=%d --messages=%d", fleet, kind, rate, rate*int(loadFor.Seconds()))
		return startLoad(b, in.args(strings.Fields(flags)...))
	}
	began := time.Now()
	awaitNodes, awaitUsage := steady("node", nodeRate), steady("usage", usageRate)
	figures.add("sums: the first after a start, in ms", in.timeAnswer(b, fleetQuestions[0]))

	took := map[question][]float64{}
	askAfter := func(pause time.Duration, q question) {
		time.Sleep(pause)
		ms := in.timeAnswer(b, q)
		took[q] = append(took[q], ms)
		figures.add(fmt.Sprintf("sums: after a pause of %v, in ms", pause), ms)
	}
	for _, q := range fleetQuestions {
		askAfter(2*time.Second, q)
	}
	// By then every node's usage has changed. Reading it takes as long for any question.
	askAfter(30*time.Second, fleetQuestions[1])
	var ages []float64
	for round := range rounds {
		for _, q := range fleetQuestions {
			took[q] = append(took[q], in.timeAnswer(b, q))
		}
		if round%25 == 0 {
			ages = append(ages, in.timeUntilSummed(b, 1+round))
		}
	}
	if over := time.Since(began) - loadFor; over > 0 {
		b.Fatalf("the questions outlasted the load by %v, so their times would be too good", over.Round(time.Second))
	}
	awaitNodes()
	awaitUsage()

	slowest := 0.0
	for _, q := range fleetQuestions {
		figures.add("sums: "+q.name+", p50 in ms", percentile(took[q], 50))
		figures.add("sums: "+q.name+", p95 in ms", percentile(took[q], 95))
		slowest = max(slowest, percentile(took[q], 95))
	}
	figures.add(sumsP95, slowest)
	figures.add(sumsAge, slices.Max(ages))
	figures.add("sums: peak memory of api, in MiB", peakMiB(b, in.Process(stack.API)))
}

// defineZonePools makes a pool of each zone that `muster bench` has.
func (in installation) defineZonePools(b *testing.B) {
	var pools []string
	for _, zone := range []string{"us-east-1a", "us-east-1b", "us-east-1c"} {
		pools = append(pools, fmt.Sprintf(`{"name": %q, "selector": "topology.kubernetes.io/zone=%[1]s", "tolerations": [%s]}`, zone, toleratesGPUs))
	}
	in.timeAnswer(b, question{path: "/v1/pools", body: `{"pools": [` + strings.Join(pools, ", ") + `]}`})
}

func (in installation) timeAnswer(b *testing.B, q question) (ms float64) {
	began := time.Now()
	if q.body == "" {
		in.get(b, q.path)
		return milliseconds(began)
	}
	resp, err := http.Post(in.ServerURL+q.path, "application/json", strings.NewReader(q.body))
	must(b, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(b, err)
	if resp.StatusCode != http.StatusOK {
		b.Fatalf("POST %s: %s", q.path, body)
	}
	return milliseconds(began)
}

// timeUntilSummed gives a node so many GPUs, and times from when that is stored until the fleet's capacity has them.
func (in installation) timeUntilSummed(b *testing.B, gpus int) (ms float64) {
	const backend = "probe"
	isSummed := func() bool {
		type group struct {
			Backend string
			GPUs    struct{ Allocatable float64 }
		}
		var answer struct{ Groups []group }
		must(b, json.Unmarshal(in.get(b, fleetQuestions[0].path), &answer))
		return slices.ContainsFunc(answer.Groups, func(g group) bool { return g.Backend == backend && g.GPUs.Allocatable == float64(gpus) })
	}
	// An answer is oldest when api has read the fleet just before the change.
	isSummed()
	in.SendBy(b, stack.Unary, backend, stack.Node(gpus, "n", strconv.Itoa(gpus)))
	for in.Count(b, `SELECT count(*) FROM nodestate.v1_nodes WHERE backend = $1 AND allocatable_gpus = $2`, backend, gpus) == 0 {
		time.Sleep(5 * time.Millisecond)
	}
	stored := time.Now()
	for !isSummed() {
		time.Sleep(5 * time.Millisecond)
	}
	return milliseconds(stored)
}
