// Command muster-node-state runs the node-state service.
package main

import (
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/nodestate"
)

func main() { service.Main(nodestate.Service) }
