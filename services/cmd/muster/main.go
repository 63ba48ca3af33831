// Command muster is the command-line client, and runs the trial mode.
package main

import (
	"example.com/muster/services/cli"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/worker"
)

func main() {
	worker.SuperviseIfAsked()
	command.Main(cli.Root())
}
