package benchmark

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
)

const (
	clusters, nodesEach = 20, 500
	queued, queueCount  = 1_000_000, 10
	// measured is under the 80,000 GPUs that there are, at the mix's 1.5 a job.
	measured = 50_000
)

func BenchmarkLeases(b *testing.B) {
	in := newSite(b).install(b, stack.Protobuf, append([]stack.Service{stack.Scheduler}, stack.All...)...)
	jobs := in.Jobs(b)
	for c := range clusters {
		var nodes []*stack.Message
		for n := range nodesEach {
			nodes = append(nodes, stack.Node(1, fmt.Sprint("node-", n), "8", func(node *operatorpb.UpdateNodeBody) {
				node.AllocatableFields["cpu"], node.AllocatableFields["memory"] = "128", "1Ti"
			}), stack.Use(1, fmt.Sprint("node-", n), "0"))
		}
		in.Send(b, fmt.Sprint("cluster-", c), nodes...)
	}
	in.Settle(b)
	in.AwaitStored(b, stack.Scheduler)
	for run := range *runs {
		in.measureIdleLeases(b, jobs, run)
	}

	began := time.Now()
	fillQueues(b, jobs)
	figures.add("jobs submitted a second", queued/time.Since(began).Seconds())
	for range *runs {
		in.measureLeases(b, jobs)
	}
	figures.add(leaderMemory, peakMiB(b, in.Process(stack.Scheduler)))
}

func podJob(name string, n int) *musterv1.JobSpec {
	gpus := []int{1, 1, 1, 1, 1, 1, 2, 4}[n%8]
	return &musterv1.JobSpec{
		Name: name, Run: &musterv1.Workload{Image: "registry.example.com/train:1", Command: []string{"train", "--shard", name}},
		Resources: map[string]string{stack.GPU: fmt.Sprint(gpus), "cpu": fmt.Sprint(gpus * (4 + n%5)), "memory": fmt.Sprint(gpus*32, "Gi")},
	}
}

func fillQueues(b *testing.B, jobs stack.Jobs) {
	queues := &musterv1.ApplyQueuesRequest{}
	for q := range queueCount {
		queues.Queues = append(queues.Queues, &musterv1.Queue{Name: fmt.Sprint("team-", q), Weight: float64(1 + q%3)})
	}
	_, err := jobs.ApplyQueues(b.Context(), queues)
	must(b, err)
	const batch = 5000
	for first := 0; first < queued; first += batch {
		specs := make([]*musterv1.JobSpec, batch)
		for i := range specs {
			specs[i] = podJob(fmt.Sprint("job-", first+i), i)
			specs[i].Queue = fmt.Sprint("team-", first/batch%queueCount)
		}
		jobs.Submit(b, specs...)
	}
}

var podExecutor = &musterv1.Registration{Name: "simulated", Runs: "pod"}

// measureLeases times executors that take leases as fast as they come. A lease is sent only once it is committed.
func (in installation) measureLeases(b *testing.B, jobs stack.Jobs) {
	ctx, stop := context.WithTimeout(b.Context(), 5*time.Minute)
	defer stop()
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		took    time.Duration
		seen    = map[string]bool{}
		began   = time.Now()
	)
	for c := range clusters {
		running.Go(func() {
			session, err := in.Register(ctx, fmt.Sprint("cluster-", c), podExecutor)
			for err == nil {
				var leases []*musterv1.Lease
				_, leases, err = session.Ask(&musterv1.LeaseRequest{MaxLeases: 500})
				mu.Lock()
				for _, lease := range leases {
					seen[lease.GetJobId()] = true
					if len(seen) == measured {
						took = time.Since(began)
						stop()
					}
				}
				mu.Unlock()
				for _, lease := range leases {
					session.Say(lease.GetAttempt(), "accepted")
				}
			}
		})
	}
	running.Wait()
	if took == 0 {
		b.Fatalf("only %d leases were granted", len(seen))
	}
	figures.add(leased, measured/took.Seconds())
	emptyFleet(b, in, jobs)
}

// emptyFleet cancels the jobs that have leases, and releases those.
func emptyFleet(b *testing.B, in installation, jobs stack.Jobs) {
	for {
		resp, err := jobs.ListJobs(b.Context(), &musterv1.ListJobsRequest{State: []string{"starting"}, PageSize: 5000})
		must(b, err)
		if len(resp.GetJobs()) == 0 {
			break
		}
		chosen := &musterv1.JobSelection{}
		for _, job := range resp.GetJobs() {
			chosen.Ids = append(chosen.Ids, job.GetId())
		}
		_, err = jobs.CancelJobs(b.Context(), &musterv1.CancelJobsRequest{Jobs: chosen})
		must(b, err)
	}
	// These executors take no job that there is.
	for c := range clusters {
		session := in.Session(b, fmt.Sprint("cluster-", c), &musterv1.Registration{Name: podExecutor.GetName(), Runs: "pod", Priorities: []int32{1}})
		defer session.End()
		go serveAtOnce(session, nil)
	}
	stack.Eventually(b, "every lease is released", func() error {
		resp, err := jobs.ListQueues(b.Context(), &musterv1.ListQueuesRequest{})
		if slices.ContainsFunc(resp.GetQueues(), func(q *musterv1.QueueState) bool { return q.GetActive() > 0 }) {
			err = fmt.Errorf("the queues are %v", resp)
		}
		return err
	})
}

// measureIdleLeases empties the fleet afterwards, since one cluster has no room for the jobs of every run.
func (in installation) measureIdleLeases(b *testing.B, jobs stack.Jobs, run int) {
	session := in.Session(b, "cluster-0", podExecutor)
	defer session.End()
	var took []float64
	for i := range samples {
		began := time.Now()
		jobs.Submit(b, podJob(fmt.Sprintf("idle-%d-%d", run, i), i))
		_, leases, err := session.Ask(&musterv1.LeaseRequest{})
		must(b, err)
		if len(leases) != 1 {
			b.Fatalf("got %d leases for one job", len(leases))
		}
		took = append(took, milliseconds(began))
		session.Say(leases[0].GetAttempt(), "accepted")
	}
	figures.add(leaseP99, percentile(took, 99))
	session.End()
	emptyFleet(b, in, jobs)
}
