package placement

import (
	"encoding/csv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/muster/services/internal/model/resources"
)

// A row is a line of one of the trace's files, by column.
type row map[string]string

func (r row) number(column string) int64 {
	n, _ := strconv.ParseInt(r[column], 10, 64) // An empty field is zero.
	return n
}

func readRows(b testing.TB, path string) (rows []row) {
	file, err := os.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	lines, err := csv.NewReader(file).ReadAll()
	if err != nil {
		b.Fatal(err)
	}
	for _, line := range lines[1:] {
		r := row{}
		for i, column := range lines[0] {
			r[column] = line[i]
		}
		rows = append(rows, r)
	}
	return rows
}

func kindsOf(pods []row) (tasks []*Kind[string]) {
	type identity struct {
		Size
		models string
	}
	kinds, nodeSets := map[identity]*Kind[string]{}, map[string]*NodeSet[string]{}
	for _, pod := range pods {
		models := slices.Compact(slices.Sorted(strings.SplitSeq(pod["gpu_spec"], "|")))
		size := Size{
			CPU:    pod.number("cpu_milli"),
			Memory: pod.number("memory_mib"),
			GPU:    resources.GPURequest{Count: int32(pod.number("num_gpu")), Share: int32(pod.number("gpu_milli"))},
		}
		id := identity{size, strings.Join(models, "|")}
		if nodeSets[id.models] == nil {
			admits := func(model string) bool { return id.models == "" || slices.Contains(models, model) }
			nodeSets[id.models] = &NodeSet[string]{Admits: admits}
		}
		if kinds[id] == nil {
			kinds[id] = &Kind[string]{Size: id.Size, Nodes: nodeSets[id.models]}
		}
		tasks = append(tasks, kinds[id])
	}
	return tasks
}

// allocated offers tasks for 130% of the GPUs, one at a time, and returns the percentage that was taken.
func allocated(policy Policy, nodes, pods []row, seed uint64) float64 {
	index := NewIndex[string](policy)
	var capacity, demand, taken int64
	for _, n := range nodes {
		room := Room{
			CPU:    n.number("cpu_milli"),
			Memory: n.number("memory_mib"),
			GPUs:   slices.Repeat([]int32{resources.WholeGPU}, int(n.number("gpu"))),
		}
		index.Put(&Host[string]{Node: n["model"], Name: n["sn"]}, room)
		capacity += room.FreeGPUs()
	}
	random := rand.New(rand.NewPCG(seed, 0))
	trace := kindsOf(pods)
	random.Shuffle(len(trace), func(i, j int) { trace[i], trace[j] = trace[j], trace[i] })
	for i := 0; ; i++ {
		k := trace[random.IntN(len(trace))]
		if i < len(trace) {
			k = trace[i]
		}
		demand += k.milliGPUs()
		if 10*demand > 13*capacity {
			return 100 * float64(taken) / float64(capacity)
		}
		index.Learn(k, 1)
		if host, devices := index.Choose(k, func(string) bool { return true }); host != nil {
			index.Resize(host, host.Room.Less(k.Size, devices))
			taken += k.milliGPUs()
		}
	}
}

// BenchmarkTrace follows the method of Weng et al., "Beware of Fragmentation", USENIX ATC '23, on
// each list of pods that it finds of Alibaba's 2023 GPU trace.
func BenchmarkTrace(b *testing.B) {
	dir := filepath.Join(os.Getenv("MUSTER_TEST_TRACES"), "openb")
	lists, _ := filepath.Glob(filepath.Join(dir, "openb_pod_list_*.csv")) // The pattern is sound.
	if len(lists) == 0 {
		b.Skip("MUSTER_TEST_TRACES has no openb folder")
	}
	nodes := readRows(b, filepath.Join(dir, "openb_node_list_gpu_node.csv"))
	for _, list := range lists {
		listName := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(list), "openb_pod_list_"), ".csv")
		for name, policy := range map[string]Policy{"best-fit": BestFit, "least-stranded": LeastStranded} {
			b.Run(listName+"/"+name, func(b *testing.B) {
				pods := readRows(b, list)
				var sum float64
				var results []float64
				for seed := range uint64(10) {
					results = append(results, allocated(policy, nodes, pods, 42+seed))
					sum += results[seed]
				}
				b.ReportMetric(sum/10, "%allocated")
				b.ReportMetric(slices.Min(results), "%least")
				b.ReportMetric(slices.Max(results), "%most")
			})
		}
	}
}
