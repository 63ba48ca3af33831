package capacity_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/capacity"
)

const (
	gpu   = "nvidia.com/gpu"
	slice = "nvidia.com/mig-1g.10gb"
)

// amounts reads "gpu=8 cpu=2".
func amounts(text string) map[string]string {
	m := map[string]string{}
	for _, pair := range strings.Fields(text) {
		name, value, _ := strings.Cut(pair, "=")
		m[strings.NewReplacer("gpu", gpu, "slice", slice).Replace(name)] = value
	}
	return m
}

// node has unknown usage if that is "?".
func node(t *testing.T, state, allocatable, usage, nonWorkflow string, pools ...string) capacity.Node {
	t.Helper()
	parse := func(text string) capacity.Resources {
		encoded, encodeErr := json.Marshal(amounts(strings.TrimPrefix(text, "?")))
		parsed, err := capacity.Parser{}.Parse(encoded)
		if err = errors.Join(encodeErr, err); err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	n := capacity.Node{State: state, UsageKnown: usage != "?", Allocatable: parse(allocatable), Usage: parse(usage), NonWorkflow: parse(nonWorkflow)}
	for _, place := range pools {
		n.Pools = append(n.Pools, &musterv1.PoolPlatform{Pool: place[:1], Platform: place[1:]})
	}
	return n
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s: (-want +got)\n%s", what, diff)
	}
}

func TestEveryGPUIsCountedOnce(t *testing.T) {
	nodes := []capacity.Node{
		node(t, capacity.Available, "gpu=8 cpu=100m", "gpu=3", "gpu=1", "a1", "a2", "b1"),
		node(t, capacity.Available, "gpu=6 cpu=200m", "gpu=8", "", "a1"),
		node(t, capacity.Available, "gpu=4", "?", ""),
		node(t, capacity.Available, "gpu=1", "gpu=-1", ""),
		node(t, capacity.Available, "gpu=lots", "", ""),
		node(t, capacity.Available, "gpu=0 slice=7", "slice=2", ""),
		node(t, capacity.Cordoned, "gpu=16", "gpu=2", ""),
		node(t, capacity.Unavailable, "gpu=32", "", ""),
		node(t, capacity.Stale, "gpu=64", "", ""),
	}
	byPool, err := capacity.GroupBy([]string{"pool"})
	expect(t, "error", err, nil)
	sums := capacity.Sum(nodes, byPool)
	total := sums.GetTotal()
	expect(t, "GPUs", total.GetGpus(), &musterv1.Amounts{
		Allocatable: 131, Workflow: 8, Other: 1, Free: 5, Unknown: 5, Cordoned: 16, Unavailable: 32, Stale: 64, Requested: 13,
	})
	expect(t, "slices", total.GetResources()[slice], &musterv1.Amounts{Allocatable: 7, Workflow: 2, Free: 5, Requested: 2})
	expect(t, "cores", total.GetResources()["cpu"].GetFree(), 0.3)
	expect(t, "nodes", total.GetNodes(), &musterv1.NodeCounts{
		Total: 9, Available: 6, Cordoned: 1, Unavailable: 1, Stale: 1, UsageUnknown: 1, Overcommitted: 1, WithInvalidQuantities: 2,
	})
	inPool := map[string]float64{}
	for _, g := range sums.GetGroups() {
		inPool[g.GetPool()] = g.GetGpus().GetAllocatable()
	}
	expect(t, "GPUs by pool", inPool, map[string]float64{"": 117, "a": 14, "b": 8})
	expect(t, "the map", capacity.Map(nodes), []*musterv1.NodeMap{{
		Hostnames: make([]string, 9), States: "aaaaaacus",
		Gpus: []int32{8, 6, 4, 1, 0, 0, 16, 32, 64}, GpusUsed: []int32{3, 8, -1, -1, 0, 0, 2, 0, 0},
	}})
}

func TestFit(t *testing.T) {
	for _, c := range []struct {
		shape, allocatable, usage string
		tasks                     int64
		whyNone                   string
	}{
		{"gpu=2 cpu=10", "gpu=8 cpu=35", "gpu=1", 3, ""},
		{"cpu=100m", "cpu=300m", "", 3, ""},
		{"cpu=1 gpu=0", "cpu=96 pods=10", "pods=8", 2, ""},
		{"gpu=1", "gpu=6 cpu=4", "gpu=8", 0, "insufficient " + gpu},
		{"cpu=1", "gpu=6 cpu=4", "gpu=8", 4, ""},
		{"gpu=1", "gpu=0 slice=7", "", 0, "insufficient " + gpu},
		{"slice=1", "gpu=0 slice=7", "", 7, ""},
		{"gpu=1", "gpu=lots", "", 0, "insufficient " + gpu},
		{"gpu=1", "gpu=8", "?", 0, "usage unknown"},
		{"gpu=1", "gpu=8", "gpu=lots", 0, "usage unknown"},
	} {
		shape, err := capacity.ParseShape(amounts(c.shape))
		expect(t, "error", err, nil)
		fit := shape.Fit([]capacity.Node{node(t, capacity.Available, c.allocatable, c.usage, ""), node(t, capacity.Cordoned, c.allocatable, "", "")})
		excluded := map[string]int32{"cordoned": 1}
		if c.whyNone != "" {
			excluded[c.whyNone] = 1
		}
		expect(t, c.shape+" on "+c.allocatable, fit.GetTasks(), c.tasks)
		expect(t, c.shape+" on "+c.allocatable, fit.GetExcluded(), excluded)
	}
	for _, shape := range []string{"", "gpu=0", "gpu=-1", "cpu=2 memory=64GB"} {
		if _, err := capacity.ParseShape(amounts(shape)); err == nil {
			t.Errorf("the shape %q was accepted", shape)
		}
	}
}

func TestOnlyReadsOfALargeFleetAreKept(t *testing.T) {
	for size, want := range map[int][]int{10: {1, 2, 3}, 100_000: {1, 1, 2}} {
		synctest.Test(t, func(t *testing.T) {
			var (
				cache capacity.Cache
				loads int
				after []int
			)
			for _, pause := range []time.Duration{0, time.Second, 2 * time.Second} {
				time.Sleep(pause)
				_, err := cache.Nodes(t.Context(), "key", func(context.Context) ([]capacity.Node, error) {
					time.Sleep(time.Second)
					loads++
					return make([]capacity.Node, size), nil
				})
				expect(t, "error", err, nil)
				after = append(after, loads)
			}
			expect(t, "loads", after, want)
		})
	}
}
