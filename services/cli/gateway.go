package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/bench"
	"example.com/muster/services/internal/base/settings"
)

type dialFunc = func(context.Context) (*grpc.ClientConn, error)

// reporting gives a command that sends reports its way to a gateway.
func reporting(build func(dialFunc) *cobra.Command) *cobra.Command {
	return new(client).reporting(build)
}

func benchCommand() *cobra.Command {
	var api client
	return api.reporting(func(dial dialFunc) *cobra.Command {
		return bench.Command(bench.Target{Dial: dial, ListNodes: func(ctx context.Context, req *musterv1.ListNodesRequest) (*musterv1.ListNodesResponse, error) {
			var resp musterv1.ListNodesResponse
			return &resp, api.get(ctx, "/v1/nodes", req, &resp)
		}})
	})
}

func (c *client) reporting(build func(dialFunc) *cobra.Command) *cobra.Command {
	var gateway string
	cmd := build(func(ctx context.Context) (*grpc.ClientConn, error) {
		address, err := c.findGateway(ctx, gateway)
		if err != nil {
			return nil, err
		}
		// Fixed windows spare each answer the ping by which gRPC would size them.
		return c.DialGateway(address, grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20))
	})
	c.bind(cmd.Flags())
	cmd.Flags().StringVar(&gateway, "gateway", "", "URL or HOST:PORT of the gateway; by default the API is asked")
	return cmd
}

// findGateway asks the API, unless --gateway has given the address.
func (c *client) findGateway(ctx context.Context, given string) (string, error) {
	if given != "" {
		return given, nil
	}
	var info musterv1.GetInfoResponse
	if err := c.get(ctx, "/v1/info", &musterv1.GetInfoRequest{}, &info); err != nil {
		return "", fmt.Errorf("find the gateway, as %s is not set: %w", settings.Name("gateway"), err)
	}
	if info.GetGatewayUrl() == "" {
		return "", fmt.Errorf("the API does not know where the gateway is; name it with %s", settings.Name("gateway"))
	}
	return info.GetGatewayUrl(), nil
}
