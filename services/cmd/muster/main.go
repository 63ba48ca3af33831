// Command muster is the command-line client, and runs the trial mode.
package main

import (
	"example.com/muster/services/internal/cli"
	"example.com/muster/services/internal/command"
)

func main() { command.Main(cli.Root()) }
