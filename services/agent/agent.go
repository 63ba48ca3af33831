// Package agent reports a Kubernetes cluster's nodes, usage and tasks to a gateway.
//
// A report's path: kubeapi mirrors objects, describe trims them, tracker decides what to report and in
// what order, outbox holds it, and uplink delivers it.
package agent

import (
	"github.com/spf13/cobra"

	"example.com/muster/services/agent/internal/run"
)

// Command is muster-agent.
func Command() *cobra.Command { return run.Command() }
