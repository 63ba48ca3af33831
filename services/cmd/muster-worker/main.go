// Command muster-worker reports a plain host as a node, and runs jobs on it.
package main

import (
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/worker"
)

func main() {
	worker.SuperviseIfAsked()
	command.Main(worker.Command())
}
