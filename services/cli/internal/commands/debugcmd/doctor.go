package debugcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"example.com/muster/services/cli/internal/builtin"
	"example.com/muster/services/cli/internal/clierr"
	"example.com/muster/services/cli/internal/doctor"
	"example.com/muster/services/cli/internal/output"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/kafka"
)

// Doctor returns `muster doctor`.
func Doctor() *cobra.Command {
	var (
		brokers  brokers
		postgres database.Config
		format   output.Format
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check Kafka, PostgreSQL and clocks, and say what to fix",
		Long: `Check the brokers, topics, consumer groups, gateways, roles, migrations and clocks. It changes
nothing, and exits with 1 if a check failed. For --postgres-url, use the api role.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var (
				cluster *kafka.Cluster
				db      *database.DB
			)
			if len(brokers.Brokers) == 0 && postgres.URL == "" {
				return clierr.Usage("give %s, %s or both", settings.Name("kafka-brokers"), settings.Name("postgres-url"))
			}
			if len(brokers.Brokers) > 0 {
				cluster, err = brokers.checked()
				if err != nil {
					return err
				}
			}
			if postgres.URL != "" {
				db, err = database.Open(cmd.Context(), postgres, "doctor", "")
				if err != nil {
					return clierr.Usage("%w", err)
				}
				defer db.Close()
			}
			return printFindings(cmd, format, doctor.Check(cmd.Context(), cluster, db, builtin.Owners()))
		},
	}
	brokers.BindConnection(cmd.Flags())
	postgres.Bind(cmd.Flags())
	format.Bind(cmd.Flags())
	return cmd
}

var findingColumns = []output.Column[doctor.Finding]{
	output.Col("status", func(f doctor.Finding) string { return string(f.Status) }),
	output.Col("check", func(f doctor.Finding) string { return f.Check }),
	output.Col("detail", func(f doctor.Finding) string { return f.Detail }),
	output.Col("fix", func(f doctor.Finding) string { return f.Fix }),
}

func printFindings(cmd *cobra.Command, format output.Format, findings []doctor.Finding) error {
	var rows []doctor.Finding
	failed := 0
	for _, f := range findings {
		rows = append(rows, f)
		if f.Fix != "" && format == output.Table {
			rows = append(rows, doctor.Finding{Status: " ", Check: " ", Detail: "Fix: " + f.Fix})
		}
		if f.Status == doctor.Failed {
			failed++
		}
	}
	err := output.Listing[doctor.Finding]{
		JSONKey: "findings",
		Rows:    rows,
		Table:   findingColumns[:3],
		CSV:     findingColumns,
	}.Print(cmd, format)
	if err == nil && failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(findings))
	}
	return err
}
