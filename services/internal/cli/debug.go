package cli

import "github.com/spf13/cobra"

func debugCommands() []*cobra.Command { return nil }
