package cmdutil

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/failure"
)

// Complete offers the names that fetch finds, and nothing if the API is slow or away.
func Complete(fetch func(ctx context.Context, typed string) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		// Completion skips the hook that reads the environment.
		if settings.FromEnv(cmd.Flags()) != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		names, _ := fetch(ctx, typed)
		for _, name := range names {
			if strings.HasPrefix(name, typed) && name == command.Printable(name) {
				offers = append(offers, name)
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// CompleteClasses offers the classes of failure for --class.
func CompleteClasses(cmd *cobra.Command) {
	classes := cobra.FixedCompletions(failure.ClassNames(), cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("class", classes))
}
