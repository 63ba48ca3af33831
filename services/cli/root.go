// Package cli holds the commands of the muster binary.
package cli

import (
	"github.com/spf13/cobra"

	"example.com/muster/services/cli/internal/replay"
	"example.com/muster/services/cli/internal/simulate"
	"example.com/muster/services/cli/internal/trial"
)

// Root returns the muster command.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Know which nodes exist, what is free, and which tasks died with a node",
		Long: `Muster keeps a live record of GPU fleets across Kubernetes clusters.

Every flag is also an environment variable: --server is MUSTER_SERVER.
To look around, run 'muster dev --demo'.`,
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("The fleet", nodesCommand(), tasksCommand(), backendsCommand())
	group("The past", reportCommand())
	group("Capacity", capacityCommand(), resourcesCommand(), fitCommand(), poolsCommand(), applyCommand())
	group("Work", jobsCommand(), queuesCommand(), executorsCommand(), appsCommand(), telemetryCommand(), descriptionsCommand(), messagesCommand())
	group("Maintenance", cordonCommand(), drainCommand(), uncordonCommand())
	group("What broke", incidentsCommand(), silencesCommand(), webhooksCommand())
	group("Trying it", trial.Command(), reporting(simulate.Command), reporting(replay.Command), benchCommand())
	group("Running it", append(accessCommands(), databaseCommand(), republishCommand())...)
	group("Debugging", debugCommands()...)
	return root
}
