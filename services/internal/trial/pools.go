package trial

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/connect"
	"example.com/muster/services/internal/service"
)

func demoPools() []*musterv1.Pool {
	onGPUs := []*musterv1.Toleration{{Key: "nvidia.com/gpu", Operator: "Exists"}}
	family := func(name string) *musterv1.Platform {
		return &musterv1.Platform{Name: name, Selector: "nvidia.com/gpu.family=" + name}
	}
	return []*musterv1.Pool{
		{Name: "training", Description: "Large jobs on the newest GPUs", Tolerations: onGPUs, Platforms: []*musterv1.Platform{family("hopper"), family("blackwell")}},
		{Name: "inference", Description: "Serving", Tolerations: onGPUs, Platforms: []*musterv1.Platform{family("ada-lovelace"), family("ampere")}},
		{Name: "research", Description: "Shares the A100s with inference", Tolerations: onGPUs, Selector: "nvidia.com/gpu.family=ampere"},
	}
}

// applyDemoPools does nothing if there are pools already, which may be the user's own.
func (t *trial) applyDemoPools(ctx context.Context) error {
	conn, err := (&connect.Options{TokenFile: t.process.Security.TokenFile}).DialGateway(t.process.PeerAddrs[service.NodeState], grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	nodeState := musterv1.NewFleetServiceClient(conn)
	rehearsal, err := nodeState.ApplyPools(ctx, &musterv1.ApplyPoolsRequest{Pools: demoPools(), Prune: true, DryRun: true})
	if err != nil || slices.ContainsFunc(rehearsal.GetChanges(), func(c *musterv1.PoolChange) bool { return c.GetBefore() != nil }) {
		return err
	}
	_, err = nodeState.ApplyPools(ctx, &musterv1.ApplyPoolsRequest{Pools: demoPools()})
	return err
}
