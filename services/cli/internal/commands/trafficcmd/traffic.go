// Package trafficcmd connects the commands that send reports to a gateway. What they send is in the
// packages simulate, replay and bench.
package trafficcmd

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/bench"
	"example.com/muster/services/cli/internal/replay"
	"example.com/muster/services/cli/internal/simulate"
)

// Simulate returns `muster simulate`.
func Simulate() *cobra.Command {
	var g gateway
	return g.Bind(simulate.Command(g.dial))
}

// Replay returns `muster replay`.
func Replay() *cobra.Command {
	var g gateway
	return g.Bind(replay.Command(g.dial))
}

// Bench returns `muster bench`.
func Bench() *cobra.Command {
	var g gateway
	return g.Bind(bench.Command(bench.Target{Dial: g.dial, ListNodes: g.api.ListNodes}))
}

// A gateway is found at the address in --gateway, or else by asking the API.
type gateway struct {
	api     apiclient.Client
	address string
}

// Bind adds the flags to a command, and returns it.
func (g *gateway) Bind(cmd *cobra.Command) *cobra.Command {
	g.api.Bind(cmd.Flags())
	cmd.Flags().StringVar(&g.address, "gateway", "", "URL or HOST:PORT of the gateway; by default the API is asked")
	return cmd
}

func (g *gateway) dial(ctx context.Context) (*grpc.ClientConn, error) {
	address, err := g.api.FindGateway(ctx, g.address)
	if err != nil {
		return nil, err
	}
	// Fixed windows spare each answer the ping by which gRPC would size them.
	return g.api.DialGateway(address, grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20))
}
