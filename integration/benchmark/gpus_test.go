package benchmark

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/metadata"

	"example.com/muster/integration/internal/stack"
	operatorpb "example.com/muster/proto/operator"
)

const (
	gpuBackends, gpuNodesEach, gpusPerNode = 25, 500, 8

	fleetGPUs   = gpuBackends * gpuNodesEach * gpusPerNode
	sampleEvery = 30 * time.Second
	// podLifetime is the mean. It decides how many holdings are kept.
	podLifetime = 4 * time.Hour
	gpuTeams    = 20
)

// BenchmarkGPUs has 100,000 GPUs reported every 30 s, as their agents would.
func BenchmarkGPUs(b *testing.B) {
	in := newSite(b).install(b, stack.Protobuf, append(slices.Clone(stack.All), stack.Devices)...)
	clusters := make([]*gpuCluster, gpuBackends)
	for i := range clusters {
		clusters[i] = newGPUCluster(b, in, i)
	}
	in.awaitQuiet(b)
	report := func(rounds int) {
		var group errgroup.Group
		for _, c := range clusters {
			group.Go(func() error { return c.report(b, in, rounds) })
		}
		must(b, group.Wait())
	}
	report(3) // This creates the rows, warms the broker, and lets the pools be followed.

	pids := in.pids()
	for range *runs {
		before, began := cpuSeconds(b, pids), time.Now()
		report(2)
		var all float64
		for name, seconds := range cpuSeconds(b, pids) {
			percent := 100 * (seconds - before[name]) / time.Since(began).Seconds()
			figures.add("100,000 GPUs: "+name+", in % of a core", percent)
			all += percent
		}
		figures.add(gpuCPU, all)
	}
	in.AwaitStored(b, stack.Devices)
	if measured := in.Count(b, "SELECT count(utilization) FROM devices.v1_gpus"); measured != fleetGPUs {
		b.Fatalf("%d GPUs are measured", measured)
	}
	figures.add(gpuMemory, peakMiB(b, in.Process(stack.Devices)))
	// GPUs that are no longer reported would cease to count as unused.
	asking, stop := context.WithCancel(b.Context())
	var reporting errgroup.Group
	for _, c := range clusters {
		reporting.Go(func() (err error) {
			for err == nil && asking.Err() == nil {
				err = c.report(b, in, 1)
			}
			return err
		})
	}
	in.measureGPUQuestions(b)
	stop()
	must(b, reporting.Wait())
	in.measureGPUStorage(b)
}

func (in installation) measureGPUQuestions(b *testing.B) {
	b.Logf("%d GPUs are unused", in.Count(b, "SELECT count(unused_since) FROM devices.v1_holdings WHERE current"))
	for _, path := range []string{
		"/v1/gpus", "/v1/gpus?health=faulty", "/v1/gpus?flagged=true", "/v1/gpus?search=nothing", "/v1/gpus?team=nobody", "/v1/gpus/" + gpuUUID(3, 7, 1),
		"/v1/backends", "/v1/reports/gpu-series", "/v1/reports/gpu-hours?by=team", "/metrics",
	} {
		began := time.Now()
		in.get(b, path)
		figures.add("100,000 GPUs: GET "+path[:min(len(path), 30)]+", in ms", milliseconds(began))
	}
	figures.add(gpuUnused, slowestP95("muster gpus --unused --by ", []string{"workload", "pod", "team"}, func(by string, _ int) {
		if table := in.CLI(b, "gpus", "--unused=1m", "--by="+by).Output(b); !strings.Contains(table, "team-") {
			b.Fatalf("nothing is unused:\n%s", table)
		}
	}))
}

// measureGPUStorage multiplies the size of each table's rows, with their indexes, by how many are kept after 400 days.
func (in installation) measureGPUStorage(b *testing.B) {
	// These are the rows that rolling up would make of three days like this hour.
	_, err := in.DB.Exec(b.Context(), `
		INSERT INTO devices.days SELECT date_trunc('day', now()) - make_interval(days => ago), sum(measured), sum(utilized), sum(busy),
			sum(unused), sum(energy), uuid FROM generate_series(10, 12) ago, devices.hours GROUP BY 1, uuid ORDER BY 1, random()`)
	must(b, err)
	const (
		day = 24 * time.Hour
		// The ledger has a row for each backend and team in each step that is kept: of 10 s, 5 min, 1 h, 6 h and a day.
		ledgerSteps = 130*6 + 49*12 + 8*24 + 35*4 + 400
	)
	var total float64
	for table, kept := range map[string]int{
		"hours": fleetGPUs * 8 * 24, "days": fleetGPUs * 392, "holdings": fleetGPUs * int(30*day/podLifetime),
		"ledger": gpuBackends * gpuTeams * ledgerSteps, "stays": fleetGPUs, "nodes": fleetGPUs / gpusPerNode, "signals": fleetGPUs / gpusPerNode,
	} {
		perRow := in.Count(b, fmt.Sprintf("SELECT pg_total_relation_size('devices.%[1]s') / count(*) FROM devices.%[1]s", table))
		figures.add("100,000 GPUs: bytes in a row of "+table, float64(perRow))
		total += float64(perRow) * float64(kept) / 1e9
	}
	figures.add(gpuStorage, total)
}

// pids names the servers and the services that are running.
func (in installation) pids() map[string]int {
	pids := map[string]int{"Kafka": in.kafka.PID(0), "PostgreSQL": in.postgres.PID()}
	for _, p := range in.Replicas(stack.Every...) {
		pids[strings.Fields(p.Name)[0]] = p.PID()
	}
	return pids
}

// cpuSeconds gives what each process has used so far, with its children.
func cpuSeconds(b *testing.B, pids map[string]int) map[string]float64 {
	all, err := procfs.AllProcs()
	must(b, err)
	const ticksPerSecond = 100
	seconds := map[string]float64{}
	for _, p := range all {
		stat, err := p.Stat()
		for name, pid := range pids {
			if err == nil && (stat.PID == pid || stat.PPID == pid) {
				seconds[name] += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
			}
		}
	}
	return seconds
}

// A gpuCluster has nine in ten of its GPUs held, by pods of 1 to 8 GPUs. One pod in five never uses them, and
// another is busy only half of the time.
type gpuCluster struct {
	number int
	random *rand.Rand
	nodes  []gpuNode
	pods   int
}

type gpuNode struct {
	reportedAt string
	pods       []gpuPod
}

type gpuPod struct {
	holder *operatorpb.GPUHolder
	// busy is the share of the samples in which it is.
	busy float64
}

func (c *gpuCluster) name() string { return fmt.Sprintf("cluster-%02d", c.number) }

func gpuHostname(node int) string {
	return fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", node/250, node%250)
}

func gpuUUID(cluster, node, index int) string {
	r := rand.New(rand.NewPCG(uint64(cluster), uint64(node*gpusPerNode+index)))
	return fmt.Sprintf("GPU-%08x-%04x-%04x-%04x-%012x", r.Uint32(), r.IntN(1<<16), r.IntN(1<<16), r.IntN(1<<16), r.Int64N(1<<48))
}

func newGPUCluster(b *testing.B, in installation, number int) *gpuCluster {
	c := &gpuCluster{number: number, random: rand.New(rand.NewPCG(1, uint64(number))), nodes: make([]gpuNode, gpuNodesEach)}
	var messages []*stack.Message
	now := stack.Second(time.Now())
	for i := range c.nodes {
		for range []int{1, 1, 2, 8}[i%4] {
			c.nodes[i].pods = append(c.nodes[i].pods, c.newPod())
		}
		model := stack.Label("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3")
		messages = append(messages, stack.Node(now, gpuHostname(i), "8", model), stack.Use(now, gpuHostname(i), "8"))
	}
	in.Send(b, c.name(), messages...)
	return c
}

func (c *gpuCluster) newPod() gpuPod {
	if c.random.IntN(10) == 0 {
		return gpuPod{}
	}
	c.pods++
	job := c.pods / 4
	team := fmt.Sprint("team-", job%gpuTeams)
	return gpuPod{busy: []float64{0, 0.5, 1, 1, 1}[job%5], holder: &operatorpb.GPUHolder{
		Namespace: team, Team: team, Share: 1, Since: time.Now().UTC().Format(time.RFC3339),
		PodName:  fmt.Sprintf("finetune-%d-worker-%d", job, c.pods%4),
		Workload: fmt.Sprintf("%s/PyTorchJob/finetune-%d", team, job),
		TaskUuid: fmt.Sprintf("%016x%016x", c.random.Uint64(), c.random.Uint64()),
	}}
}

// report sends each node's readings so many times, spread evenly over each period. Like the agent, it sends
// what it has read at each whole second.
func (c *gpuCluster) report(b *testing.B, in installation, rounds int) error {
	stream, err := in.Listener.ListenerStream(metadata.AppendToOutgoingContext(b.Context(), "backend-name", c.name()))
	if err != nil {
		return err
	}
	var acks errgroup.Group
	acks.Go(func() error {
		for range rounds * gpuNodesEach {
			if _, err := stream.Recv(); err != nil {
				return err
			}
		}
		return nil
	})
	const gap = sampleEvery / gpuNodesEach
	began := time.Now().Add(gap * time.Duration(c.number) / gpuBackends)
	for i := range rounds * gpuNodesEach {
		readAt := began.Add(gap * time.Duration(i))
		time.Sleep(time.Until(readAt.Truncate(time.Second).Add(time.Second)))
		if stream.Send(c.read(i%gpuNodesEach, readAt)) != nil {
			break // Recv has the reason.
		}
	}
	_ = stream.CloseSend() // It never fails.
	return acks.Wait()
}

func (c *gpuCluster) read(node int, at time.Time) *stack.Message {
	n := &c.nodes[node]
	m := stack.FirstGPUs(0, gpuHostname(node))
	m.Timestamp = at.UTC().Format(time.RFC3339Nano)
	body := m.GetUpdateNodeGpus()
	body.Since, n.reportedAt = n.reportedAt, m.GetTimestamp()
	for i := range n.pods {
		if c.random.Int64N(int64(podLifetime/sampleEvery)) == 0 {
			n.pods[i] = c.newPod()
		}
		var utilization float64
		if c.random.Float64() < n.pods[i].busy {
			utilization = float64(30+c.random.IntN(70)) / 100
		}
		for range gpusPerNode / len(n.pods) {
			index := len(body.GetGpus())
			g := stack.Card(gpuUUID(c.number, node, index), int32(index), utilization)
			g.PciBusId = fmt.Sprintf("00000000:%02X:00.0", 0x53+0x11*index)
			g.MemoryUsedBytes, g.MemoryTotalBytes = new(utilization*80e9), new(85e9)
			g.TemperatureCelsius, g.PowerWatts = new(30+40*utilization), new(70+600*utilization+c.random.Float64())
			g.EnergyJoules, g.UncorrectableRemappedRows = new(30*g.GetPowerWatts()), new(int32(0))
			if holder := n.pods[i].holder; holder != nil {
				g.Holders = append(g.Holders, holder)
			}
			// The gauge of one GPU in a hundred is stuck at an application's code.
			if (node*gpusPerNode+index)%100 == 0 {
				g.Xid = new(int32(43))
			}
			body.Gpus = append(body.Gpus, g)
		}
	}
	return m
}
