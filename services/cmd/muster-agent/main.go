// Command muster-agent reports a Kubernetes cluster to a gateway.
package main

import (
	"example.com/muster/services/agent"
	"example.com/muster/services/internal/base/command"
)

func main() { command.Main(agent.Command()) }
