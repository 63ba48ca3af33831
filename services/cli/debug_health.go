package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/kafka"
)

func lagCommand() *cobra.Command {
	var (
		brokers      brokers
		output       format
		byPartitions bool
	)
	cmd := &cobra.Command{
		Use: "lag [SERVICE|GROUP...]", Short: "Show how far each consumer is behind, in records and in time",
		Long: "Show the records beyond each group's offsets, and the age of the oldest. Name a consumer group\nof your own to measure it the same way.",
	}
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if len(names) == 0 {
			names = ownerNames()
		}
		return brokers.inspect(cmd, func(ctx context.Context, in *inspect.Inspector) (err error) {
			var all, lags []inspect.Lag
			for _, name := range names {
				if o, ours := ownerNamed(name); ours {
					lags, err = in.OwnerLag(ctx, o.Service)
				} else {
					lags, err = in.GroupLag(ctx, name)
				}
				if err != nil {
					return err
				}
				if !byPartitions {
					lags = inspect.ByTopic(lags)
				}
				all = append(all, lags...)
			}
			return printPlain(cmd, output, "lags", lagListing(all, byPartitions))
		})
	}
	brokers.BindConnection(cmd.Flags())
	output.bind(cmd.Flags())
	cmd.Flags().BoolVar(&byPartitions, "partitions", false, "give each partition a row")
	return cmd
}

func lagListing(lags []inspect.Lag, byPartitions bool) listing[inspect.Lag] {
	columns := []column[inspect.Lag]{
		{"group", func(l inspect.Lag) string { return l.Group }},
		{"members", func(l inspect.Lag) string { return strconv.Itoa(l.Members) }},
		{"topic", func(l inspect.Lag) string { return l.Topic }},
	}
	if byPartitions {
		columns = append(columns, column[inspect.Lag]{"partition", func(l inspect.Lag) string { return strconv.Itoa(int(*l.Partition)) }})
	}
	columns = slices.Clip(append(columns, column[inspect.Lag]{"records", func(l inspect.Lag) string { return strconv.FormatInt(l.Records, 10) }}))
	return listing[inspect.Lag]{
		rows:  lags,
		table: append(columns, column[inspect.Lag]{"age", func(l inspect.Lag) string { return l.Age().Round(100 * time.Millisecond).String() }}),
		csv:   append(columns, column[inspect.Lag]{"seconds", func(l inspect.Lag) string { return decimal(l.Seconds, 3) }}),
	}
}

func doctorCommand() *cobra.Command {
	var (
		brokers  brokers
		postgres database.Config
		output   format
	)
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check Kafka, PostgreSQL and clocks, and say what to fix", Args: cobra.NoArgs,
		Long: `Check the brokers, topics, consumer groups, gateways, roles, migrations and clocks. It changes
nothing, and exits with 1 if a check failed. For --postgres-url, use the api role.`,
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var (
			cluster *kafka.Cluster
			db      *database.DB
		)
		if len(brokers.Brokers) == 0 && postgres.URL == "" {
			return usageError("give %s, %s or both", settings.Name("kafka-brokers"), settings.Name("postgres-url"))
		}
		if len(brokers.Brokers) > 0 {
			if cluster, err = brokers.checked(); err != nil {
				return err
			}
		}
		if postgres.URL != "" {
			if db, err = database.Open(cmd.Context(), postgres, "doctor", ""); err != nil {
				return usageError("%w", err)
			}
			defer db.Close()
		}
		return printFindings(cmd, output, inspect.Doctor(cmd.Context(), cluster, db, owners))
	}
	brokers.BindConnection(cmd.Flags())
	postgres.Bind(cmd.Flags())
	output.bind(cmd.Flags())
	return cmd
}

var findingColumns = []column[inspect.Finding]{
	{"status", func(f inspect.Finding) string { return string(f.Status) }},
	{"check", func(f inspect.Finding) string { return f.Check }},
	{"detail", func(f inspect.Finding) string { return f.Detail }},
	{"fix", func(f inspect.Finding) string { return f.Fix }},
}

func printFindings(cmd *cobra.Command, output format, findings []inspect.Finding) error {
	var rows []inspect.Finding
	failed := 0
	for _, f := range findings {
		if rows = append(rows, f); f.Fix != "" && output == "table" {
			rows = append(rows, inspect.Finding{Status: " ", Check: " ", Detail: "Fix: " + f.Fix})
		}
		if f.Status == inspect.Failed {
			failed++
		}
	}
	err := printPlain(cmd, output, "findings", listing[inspect.Finding]{rows: rows, table: findingColumns[:3], csv: findingColumns})
	if err == nil && failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(findings))
	}
	return err
}
