package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/settings"
)

type dialFunc = func(context.Context) (*grpc.ClientConn, error)

// reporting gives a command that sends reports its way to a gateway.
func reporting(build func(dialFunc) *cobra.Command) *cobra.Command {
	var (
		api     client
		gateway string
	)
	cmd := build(func(ctx context.Context) (*grpc.ClientConn, error) {
		if gateway != "" {
			return api.DialGateway(gateway)
		}
		var info musterv1.GetInfoResponse
		if err := api.get(ctx, "/v1/info", &musterv1.GetInfoRequest{}, &info); err != nil {
			return nil, fmt.Errorf("find the gateway, as %s is not set: %w", settings.Name("gateway"), err)
		}
		if info.GetGatewayUrl() == "" {
			return nil, fmt.Errorf("the API does not know where the gateway is; name it with %s", settings.Name("gateway"))
		}
		return api.DialGateway(info.GetGatewayUrl())
	})
	api.bind(cmd.Flags())
	cmd.Flags().StringVar(&gateway, "gateway", "", "URL or HOST:PORT of the gateway; by default the API is asked")
	return cmd
}
