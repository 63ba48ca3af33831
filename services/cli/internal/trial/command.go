// Package trial runs every service in one process, with Kafka and PostgreSQL if need be.
package trial

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/muster/services/cli/internal/builtin"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

type trial struct {
	process            service.Process
	postgres           database.Config
	logs               command.Logs
	flags              *pflag.FlagSet
	demo               bool
	dataDir            string
	grpcAddr, httpAddr string
	jobToken           string
}

// Command returns `muster dev`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run every service in one process, to try Muster out",
		Long: `Run every service in one process, by default on loopback and without credentials.

It embeds whichever of Kafka and PostgreSQL it is not given, and keeps their data in --data-dir.
The embedded broker is for trials only. Each service's own settings are accepted too.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	t := &trial{flags: flags}
	flags.BoolVar(&t.demo, "demo", false, "run a simulated fleet, and a worker that runs jobs on this host")
	flags.StringVar(&t.dataDir, "data-dir", defaultDataDir(), "folder for the embedded servers' data")
	flags.StringVar(&t.grpcAddr, "grpc-addr", registry.Get(registry.Gateway).GRPCAddr,
		"address for agents; a free port if the default is taken")
	flags.StringVar(&t.httpAddr, "http-addr", registry.Get(registry.API).HTTPAddr,
		"address of the API; a free port if the default is taken")
	t.logs.Bind(flags, "text", "warn")
	t.process.Security.Bind(flags)
	t.postgres.Bind(flags)
	t.process.Kafka.BindConnection(flags)

	tuning := pflag.NewFlagSet("", pflag.ContinueOnError)
	t.process.Kafka.BindWriting(tuning, record.JSON, record.Protobuf)
	t.process.Bind(tuning, true)
	t.process.Tracing.Bind(tuning)
	t.process.Security.BindTLS(tuning)
	adopt(flags, tuning)
	for _, def := range builtin.Services {
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		t.process.Members = append(t.process.Members, service.Member{Definition: def, Run: def.Bind(own)})
		adopt(flags, own)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return t.run(cmd.Context(), cmd.OutOrStdout()) }
	return cmd
}

// adopt adds a service's flags, hidden to keep the help short. A flag that several services have
// sets it for them all.
func adopt(flags, from *pflag.FlagSet) {
	from.VisitAll(func(f *pflag.Flag) {
		if shared := flags.Lookup(f.Name); shared != nil {
			shared.Value = both{shared.Value, f.Value}
			return
		}
		f.Hidden = true
		flags.AddFlag(f)
	})
}

type both struct {
	pflag.Value
	other pflag.Value
}

func (b both) Set(text string) error {
	if err := b.Value.Set(text); err != nil {
		return err
	}
	return b.other.Set(text)
}

func defaultDataDir() string {
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "muster")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "share", "muster")
	}
	return ".muster"
}
