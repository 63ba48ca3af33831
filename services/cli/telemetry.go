package cli

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
)

func telemetryCommand() *cobra.Command {
	var (
		api      client
		file     string
		interval time.Duration
		t        = &musterv1.Telemetry{}
	)
	cmd := change("telemetry node-exporter|otel-collector BACKEND/HOSTNAME", "Deploy, reconfigure or remove a node's telemetry", cobra.ExactArgs(2),
		func(cmd *cobra.Command, args []string) (string, error) {
			if t.Kind = args[0]; interval != 0 {
				t.Interval = durationpb.New(interval)
			}
			if file != "" {
				config, err := os.ReadFile(file)
				if err != nil {
					return "", usageError("--config: %v", err)
				}
				t.Config = strings.TrimPrefix(string(config), "\ufeff")
			}
			var resp musterv1.SetTelemetryResponse
			err := persist(cmd.Context(), func() error {
				return api.post(cmd.Context(), "/v1/telemetry", &musterv1.SetTelemetryRequest{Node: args[1], Telemetry: t}, &resp)
			})
			return fmt.Sprintf("application %s %s", resp.GetApplication(), resp.GetAction()), err
		})
	flags := cmd.Flags()
	api.bind(flags)
	flags.BoolVar(&t.Remove, "remove", false, "take it off the node")
	flags.StringVar(&t.Listen, "listen", "", "where it serves metrics; by default :9100, or :8889 for the collector")
	flags.StringVar(&file, "config", "", "file with the collector's configuration; by default it gathers the host's metrics")
	flags.DurationVar(&interval, "interval", 0, "the collector's ${env:MUSTER_INTERVAL}; 30s by default")
	return cmd
}
