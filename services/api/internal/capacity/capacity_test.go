package capacity_test

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

const (
	gpu   = resources.NvidiaGPU
	slice = "nvidia.com/mig-1g.10gb"
)

// amounts reads "gpu=8 cpu=2".
func amounts(text string) map[string]string {
	m := map[string]string{}
	for _, pair := range strings.Fields(text) {
		name, value, _ := strings.Cut(pair, "=")
		m[strings.NewReplacer("gpu", gpu, "amd", resources.AMDGPU, "slice", slice, "dra", resources.NvidiaDRAGPU).Replace(name)] = value
	}
	return m
}

func encode(t *testing.T, text string) []byte {
	t.Helper()
	encoded, err := json.Marshal(amounts(text))
	expect(t, "error", err, nil)
	return encoded
}

// parse leaves the usage unknown if that is "?".
func parse(t *testing.T, gpus capacity.GPUs, allocatable, usage, nonWorkflow string) capacity.Resources {
	t.Helper()
	parser := capacity.NewParser()
	parsed, err := parser.ParseResources(encode(t, allocatable), gpus)
	expect(t, "error", err, nil)
	if usage != "?" {
		used, err := parser.ParseUsage(encode(t, usage), encode(t, nonWorkflow))
		expect(t, "error", err, nil)
		parsed.SetUsage(used)
	}
	return parsed
}

func each(nodes ...capacity.Node) iter.Seq[*capacity.Node] {
	return func(yield func(*capacity.Node) bool) {
		for _, n := range nodes {
			if !yield(&n) {
				return
			}
		}
	}
}

// gpusOf is what node-state would have stored.
func gpusOf(labels map[string]string, allocatable string) capacity.GPUs {
	layout := resources.LayoutOf(labels, nil, amounts(allocatable))
	return capacity.GPUs{Installed: layout.Installed.InUnits(), Allocatable: layout.Allocatable.InUnits(), Division: layout.Division()}
}

// node has unknown usage if that is "?".
func node(t *testing.T, state fleet.NodeState, allocatable, usage, nonWorkflow string, pools ...string) capacity.Node {
	t.Helper()
	n := capacity.Node{State: state, Resources: parse(t, gpusOf(nil, allocatable), allocatable, usage, nonWorkflow)}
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
		node(t, fleet.NodeAvailable, "gpu=8 cpu=100m", "gpu=3", "gpu=1", "a1", "a2", "b1"),
		node(t, fleet.NodeAvailable, "gpu=6 cpu=200m", "gpu=8", "", "a1"),
		node(t, fleet.NodeAvailable, "gpu=4", "?", ""),
		node(t, fleet.NodeAvailable, "gpu=1", "gpu=-1", ""),
		node(t, fleet.NodeAvailable, "gpu=lots", "", ""),
		node(t, fleet.NodeAvailable, "gpu=0 slice=14", "slice=7", ""),
		node(t, fleet.NodeCordoned, "gpu=16", "gpu=2", ""),
		node(t, fleet.NodeUnavailable, "gpu=32", "", ""),
		node(t, fleet.NodeStale, "gpu=64", "", ""),
	}
	byPool, err := capacity.GroupBy([]string{"pool"})
	expect(t, "error", err, nil)
	sums := capacity.Sum(each(nodes...), byPool)
	total := sums.GetTotal()
	expect(t, "GPUs", total.GetGpus(), &musterv1.Amounts{
		Allocatable: 133, Workflow: 9, Other: 1, Free: 6, Unknown: 5, Cordoned: 16, Unavailable: 32, Stale: 64, Requested: 14,
	})
	expect(t, "slices", total.GetResources()[slice], &musterv1.Amounts{Allocatable: 14, Workflow: 7, Free: 7, Requested: 7})
	expect(t, "cores", total.GetResources()["cpu"].GetFree(), 0.3)
	expect(t, "nodes", total.GetNodes(), &musterv1.NodeCounts{
		Total: 9, Available: 6, Cordoned: 1, Unavailable: 1, Stale: 1, UsageUnknown: 1, Overcommitted: 1, WithInvalidQuantities: 2,
	})
	inPool := map[string]float64{}
	for _, g := range sums.GetGroups() {
		inPool[g.GetPool()] = g.GetGpus().GetAllocatable()
	}
	expect(t, "GPUs by pool", inPool, map[string]float64{"": 119, "a": 14, "b": 8})
	expect(t, "the map", capacity.Map(each(nodes...)), []*musterv1.NodeMap{{
		Hostnames: make([]string, 9), States: "aaaaaacus",
		Gpus: []int32{8, 6, 4, 1, 0, 2, 16, 32, 64}, GpusUsed: []int32{3, 8, -1, -1, 0, 1, 2, 0, 0}, FreeGpus: 6,
	}})
	expect(t, "GPUs by their own states", total.GetGpuStates(), &musterv1.GPUStates{
		Installed: 133, Requested: 12, Free: 6, Unknown: 5, Cordoned: 14, Unavailable: 32, Offline: 64,
	})
}

func TestWithheldGPUsCountAsUnavailableUnlessTheirNodeIsStale(t *testing.T) {
	sixOfEight := parse(t, capacity.GPUs{Installed: 8, Allocatable: 6}, "gpu=6", "", "")
	nodes := []capacity.Node{{State: fleet.NodeAvailable, Resources: sixOfEight}, {State: fleet.NodeStale, Resources: sixOfEight}}
	total := capacity.Sum(each(nodes...), capacity.Grouping{}).GetTotal()
	expect(t, "GPUs", total.GetGpus(), &musterv1.Amounts{Allocatable: 16, Free: 6, Unavailable: 2, Stale: 8})
	expect(t, "the resource", total.GetResources()[gpu], &musterv1.Amounts{Allocatable: 12, Free: 6, Stale: 6})
}

func TestReplicasAddUpToTheirGPUsAndFitNoTaskOfWholeOnes(t *testing.T) {
	gpus := gpusOf(map[string]string{gpu + ".replicas": "3"}, "gpu=12")
	thirds := parse(t, gpus, "gpu=12", "gpu=4", "")
	nodes := slices.Repeat([]capacity.Node{{State: fleet.NodeAvailable, Resources: thirds}}, 3)
	total := capacity.Sum(each(nodes...), capacity.Grouping{}).GetTotal()
	expect(t, "GPUs", total.GetGpus(), &musterv1.Amounts{Allocatable: 12, Workflow: 4, Free: 8, Requested: 4})
	expect(t, "the resource", total.GetResources()[gpu], &musterv1.Amounts{Allocatable: 36, Workflow: 12, Free: 24, Requested: 12})
	expect(t, "GPUs in use on the map", capacity.Map(each(nodes...))[0].GetGpusUsed(), []int32{2, 2, 2})
	expect(t, "exactly", capacity.Map(each(nodes...))[0].GetExactGpusUsed(), []float64{1.333333, 1.333333, 1.333333})
	expect(t, "free GPUs on the map", capacity.Map(each(nodes...))[0].GetFreeGpus(), 8)
	shape, err := capacity.ParseShape(amounts("gpu=1"))
	expect(t, "error", err, nil)
	expect(t, "the fit", shape.Fit(each(nodes...), ""), &musterv1.FitResponse{Excluded: map[string]int32{"shared GPUs": 3}})
}

func TestGPUsThatDRAOffersInSlicesFitNoTaskOfWholeOnes(t *testing.T) {
	shape, err := capacity.ParseShape(amounts("gpu=1"))
	expect(t, "error", err, nil)
	for divided, want := range map[string]int64{"": 8, "3": 5, "8": 0, "9": 0} {
		n := node(t, fleet.NodeAvailable, "dra=8", "", "")
		n.DividedByDRA = divided
		expect(t, "tasks beside "+divided+" divided GPUs", shape.Fit(each(n), "").GetTasks(), want)
	}
}

func TestSumsMayExceed64Bits(t *testing.T) {
	huge := node(t, fleet.NodeAvailable, "storage=4Ei", "", "")
	total := capacity.Sum(each(huge, huge, huge, huge), capacity.Grouping{}).GetTotal()
	expect(t, "free bytes", total.GetResources()["storage"].GetFree(), 1<<64)
}

func TestFitTakesEachShareFromItsDevice(t *testing.T) {
	on := func(amount int32, devices ...int32) (shares []capacity.Share) {
		for _, device := range devices {
			shares = append(shares, capacity.Share{Device: device, Amount: amount})
		}
		return shares
	}
	for _, c := range []struct {
		name, usage string
		shares      []capacity.Share
		tasks       map[string]int64
	}{
		{"five of 0.6", "gpu=3", on(600, 0, 1, 2, 3, 4), map[string]int64{"1": 3, "4": 0, "0.6": 3, "0.4": 11}},
		{"quarters on one device", "gpu=1", on(250, 0, 0, 0, 0), map[string]int64{"1": 7, "0.25": 28}},
		{"quarters on four devices", "gpu=1", on(250, 0, 2, 4, 6), map[string]int64{"1": 4, "0.25": 28, "0.8": 4}},
		{"a share beside whole GPUs", "gpu=6500m", on(500, 7), map[string]int64{"1": 1, "0.5": 3}},
		{"a share on a device that is gone", "gpu=500m", on(500, 8), map[string]int64{"1": 7, "0.5": 14}},
		{"a share that the usage has yet to include", "", on(500, 0), map[string]int64{"1": 7, "0.5": 15}},
	} {
		n := node(t, fleet.NodeAvailable, "gpu=8", c.usage, "")
		n.Shares = c.shares
		for request, want := range c.tasks {
			shape, err := capacity.ParseShape(amounts("gpu=" + request))
			expect(t, "error", err, nil)
			expect(t, fmt.Sprint("tasks of ", request, " after ", c.name), shape.Fit(each(n), "").GetTasks(), want)
		}
	}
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
		{"gpu=2", "dra=8", "dra=3 gpu=1", 2, ""},
		{"gpu=1", "gpu=8 dra=8", "dra=4", 4, ""},
		{"dra=1", "gpu=8 dra=8", "gpu=6", 2, ""},
		{"gpu=1", "dra=2", "dra=143m", 1, ""},
		{"amd=1", "dra=8", "", 0, "insufficient " + resources.AMDGPU},
		{"gpu=1", "gpu=lots", "", 0, "insufficient " + gpu},
		{"gpu=0.6", "gpu=8", "", 8, ""},
		{"gpu=0.25", "gpu=8", "gpu=3", 20, ""},
		{"gpu=0.25", "gpu=8", "gpu=2500m", 20, ""},
		{"gpu=0.25", "gpu=1", "gpu=100m", 0, "insufficient " + gpu},
		{"gpu=9", "gpu=8", "?", 0, "insufficient " + gpu},
		{"gpu=1", "gpu=8", "?", 0, "usage unknown"},
		{"gpu=1", "gpu=8", "gpu=lots", 0, "usage unknown"},
	} {
		shape, err := capacity.ParseShape(amounts(c.shape))
		expect(t, "error", err, nil)
		fit := shape.Fit(each(
			node(t, fleet.NodeAvailable, c.allocatable, c.usage, ""),
			node(t, fleet.NodeCordoned, c.allocatable, "", ""),
		), "")
		excluded := map[string]int32{"cordoned": 1}
		if c.whyNone != "" {
			excluded[c.whyNone] = 1
		}
		expect(t, c.shape+" on "+c.allocatable, fit.GetTasks(), c.tasks)
		expect(t, c.shape+" on "+c.allocatable, fit.GetExcluded(), excluded)
	}
	for _, shape := range []string{"", "gpu=0", "gpu=-1", "cpu=2 memory=64GB", "gpu=1.5", "gpu=1 amd=1", "gpu=1025"} {
		if _, err := capacity.ParseShape(amounts(shape)); err == nil {
			t.Errorf("the shape %q was accepted", shape)
		}
	}
}
