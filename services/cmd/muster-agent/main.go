// Command muster-agent reports a Kubernetes cluster to a gateway.
package main

import (
	"example.com/muster/services/agent"
	"example.com/muster/services/internal/command"
)

func main() { command.Main(agent.Command()) }
