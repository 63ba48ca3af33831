// Package command gives all of Muster's binaries the same manners.
package command

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/version"
)

// Exit codes.
const (
	ExitFailure     = 1
	ExitUsage       = 2
	ExitNotFound    = 3
	ExitUnreachable = 4
	ExitRefused     = 5
)

// An ExitError ends the process with a code other than ExitFailure.
type ExitError struct {
	Code int
	Err  error
}

func (e *ExitError) Error() string { return e.Err.Error() }
func (e *ExitError) Unwrap() error { return e.Err }

// Main runs the command and exits. Its context ends at the first signal to stop; a second one kills.
func Main(root *cobra.Command) {
	PaceCollector()
	stopping := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Listening for a hang-up would undo nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		stopping = append(stopping, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopping...)
	context.AfterFunc(ctx, stop)
	root.Version = version.Version
	root.SilenceErrors, root.SilenceUsage = true, true
	understood := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := settings.FromEnv(cmd.Flags())
		understood = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
	if !understood {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		os.Exit(ExitUsage)
	}
	if exit, ok := errors.AsType[*ExitError](err); ok {
		os.Exit(exit.Code)
	}
	os.Exit(ExitFailure)
}

// Logs holds the settings of a long-running command's log.
type Logs struct{ format, level string }

// Bind declares the flags, with the given defaults.
func (l *Logs) Bind(flags *pflag.FlagSet, format, level string) {
	defaultFirst := func(first string, all ...string) []string {
		return append([]string{first}, slices.DeleteFunc(all, func(s string) bool { return s == first })...)
	}
	settings.Choice(flags, &l.format, "log-format", defaultFirst(format, "json", "text"), "form of the log")
	settings.Choice(flags, &l.level, "log-level", defaultFirst(level, "debug", "info", "warn", "error"), "least severe level to log")
}

// New returns a logger that writes to standard error.
func (l *Logs) New() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(l.level)) // Bind allows only what this reads.
	options := &slog.HandlerOptions{Level: level}
	if l.format == "text" {
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options))
}
