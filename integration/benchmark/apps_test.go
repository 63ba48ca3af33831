package benchmark

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

// BenchmarkApps has a stream for each node, and an executor for each backend that takes the leases.
func BenchmarkApps(b *testing.B) {
	const backends, each = 10, 500
	in := newSite(b).install(b, stack.Protobuf, stack.Every...)
	var (
		running sync.WaitGroup
		heard   = make(chan error, backends*each)
		leases  = make(chan error, backends*each)
	)
	b.Cleanup(running.Wait)
	for c := range backends {
		backend, conn := fmt.Sprint("cluster-", c), stack.Dial(b, in.GatewayAddr)
		session := in.Session(b, backend, podExecutor)
		running.Go(func() { serveAtOnce(session, leases) })
		var reports []*stack.Message
		for n := range each {
			hostname := fmt.Sprint("node-", n)
			reports = append(reports, stack.Node(1, hostname, "8"), stack.Use(1, hostname, "0"))
			stream, err := musterv1.NewNodeServiceClient(conn).Follow(
				metadata.AppendToOutgoingContext(b.Context(), "backend-name", backend), &musterv1.FollowRequest{Hostname: hostname})
			must(b, err)
			running.Go(func() {
				for err == nil {
					var resp *musterv1.FollowResponse
					resp, err = stream.Recv()
					if err != nil || resp.GetNews() != nil {
						heard <- err
					}
				}
			})
		}
		in.Send(b, backend, reports...)
	}
	all := func(events <-chan error) {
		for range backends * each {
			select {
			case err := <-events:
				must(b, err)
			case <-time.After(stack.Patience):
				b.Fatal("some nodes have heard nothing")
			}
		}
	}
	all(heard)
	in.Settle(b)
	in.AwaitStored(b, stack.Scheduler)
	apps := musterv1.NewAppServiceClient(in.APIConn(b))
	for run := range *runs + 1 {
		began := time.Now()
		_, err := apps.ApplyApplications(b.Context(), &musterv1.ApplyApplicationsRequest{Applications: []*musterv1.Application{{
			Name: "everywhere", Components: []*musterv1.Component{{
				Name: "web", Run: &musterv1.Workload{Image: fmt.Sprint("web:", run)},
				Placement: &musterv1.Placement{EveryNode: true}, Rollout: &musterv1.Rollout{Batch: backends * each},
			}},
		}}})
		must(b, err)
		all(heard)
		reached := time.Since(began).Seconds()
		all(leases)
		if run == 0 {
			figures.add("a new application reaches 5,000 nodes, in s", reached)
		} else {
			figures.add(changeReach, reached)
			figures.add("the change's leases reach their executors, in s", time.Since(began).Seconds())
		}
	}
}

func serveAtOnce(session *stack.Session, granted chan<- error) {
	for {
		cancelled, leases, err := session.Ask(&musterv1.LeaseRequest{MaxLeases: 500})
		if err != nil {
			return
		}
		for _, c := range cancelled {
			session.Say(c.GetAttempt(), "released")
		}
		for _, lease := range leases {
			session.Say(lease.GetAttempt(), "accepted")
			granted <- nil
		}
	}
}
