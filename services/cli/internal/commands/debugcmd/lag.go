package debugcmd

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"example.com/muster/services/cli/internal/output"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/registry"
)

// Lag returns `muster lag`.
func Lag() *cobra.Command {
	var (
		brokers      brokers
		format       output.Format
		byPartitions bool
	)
	cmd := &cobra.Command{
		Use:   "lag [SERVICE|GROUP...]",
		Short: "Show how far each consumer is behind, in records and in time",
		Long: "Show the records beyond each group's offsets, and the age of the oldest. Name a consumer group\n" +
			"of your own to measure it the same way.",
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 {
				names = namesOf(registry.Consumers())
			}
			return brokers.inspect(cmd, func(ctx context.Context, in *inspect.Inspector) error {
				var all []inspect.Lag
				for _, name := range names {
					lags, err := measureLag(ctx, in, name)
					if err != nil {
						return err
					}
					if !byPartitions {
						lags = inspect.ByTopic(lags)
					}
					all = append(all, lags...)
				}
				return lagListing(all, byPartitions).Print(cmd, format)
			})
		},
	}
	brokers.BindConnection(cmd.Flags())
	format.Bind(cmd.Flags())
	cmd.Flags().BoolVar(&byPartitions, "partitions", false, "give each partition a row")
	return cmd
}

// measureLag takes the name of one of Muster's services, or of any consumer group.
func measureLag(ctx context.Context, in *inspect.Inspector, name string) ([]inspect.Lag, error) {
	if consumer, ok := findService(registry.Consumers(), name); ok {
		return in.OwnerLag(ctx, consumer)
	}
	if _, ok := findService(registry.Owners(), name); ok {
		return nil, nil // It reads no topic, so it cannot be behind.
	}
	return in.GroupLag(ctx, name)
}

func lagListing(lags []inspect.Lag, byPartitions bool) output.Listing[inspect.Lag] {
	columns := []output.Column[inspect.Lag]{
		output.Col("group", func(l inspect.Lag) string { return l.Group }),
		output.Col("members", func(l inspect.Lag) string { return strconv.Itoa(l.Members) }),
		output.Col("topic", func(l inspect.Lag) string { return l.Topic }),
	}
	if byPartitions {
		columns = append(columns, output.Col("partition", func(l inspect.Lag) string { return output.Int(*l.Partition) }))
	}
	columns = append(columns, output.Col("records", func(l inspect.Lag) string { return output.Int(l.Records) }))
	roundedAge := output.Col("age", func(l inspect.Lag) string { return l.Age().Round(100 * time.Millisecond).String() })
	seconds := output.Col("seconds", func(l inspect.Lag) string { return output.Decimal(l.Seconds, 3) })
	return output.Listing[inspect.Lag]{
		JSONKey: "lags",
		Rows:    lags,
		Table:   append(slices.Clone(columns), roundedAge),
		CSV:     append(slices.Clone(columns), seconds),
	}
}
