// Package worker reports a plain host as a node, and runs leases on it as processes.
package worker

import (
	"github.com/spf13/cobra"

	"example.com/muster/services/worker/internal/run"
	"example.com/muster/services/worker/internal/supervise"
)

// Command is for Muster's own binaries.
func Command() *cobra.Command { return run.Command() }

// SuperviseIfAsked must come first in any program that has Command. A worker starts its own
// program again to look after each task, and then this never returns.
func SuperviseIfAsked() { supervise.MainIfAsked() }
