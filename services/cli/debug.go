package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"example.com/muster/services/cli/internal/builtin"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/kafka"
)

// debugCommands go straight to Kafka and PostgreSQL, so they work while the services are down.
func debugCommands() []*cobra.Command {
	return []*cobra.Command{doctorCommand(), lagCommand(), topicsCommand(), deadLettersCommand(), skipCommand()}
}

var owners = builtin.Owners()

func ownerNames() (names []string) {
	for _, o := range owners {
		names = append(names, o.Name)
	}
	return names
}

func ownerNamed(name string) (service.Definition, bool) {
	if i := slices.Index(ownerNames(), name); i >= 0 {
		return owners[i], true
	}
	return service.Definition{}, false
}

// brokers holds a command's Kafka flags.
type brokers struct{ kafka.Cluster }

func (b *brokers) checked() (*kafka.Cluster, error) {
	if err := b.Check(); err != nil {
		return nil, usageError("%w", err)
	}
	b.Log = slog.New(slog.DiscardHandler)
	return &b.Cluster, nil
}

func (b *brokers) inspect(cmd *cobra.Command, run func(context.Context, *inspect.Inspector) error) error {
	cluster, err := b.checked()
	if err != nil {
		return err
	}
	in, err := inspect.Connect(cmd.Context(), cluster)
	if err == nil {
		defer in.Close()
		err = run(cmd.Context(), in)
	}
	switch {
	case errors.Is(err, inspect.ErrUnreachable):
		return &command.ExitError{Code: command.ExitUnreachable, Err: err}
	case errors.Is(err, inspect.ErrNotFound):
		return &command.ExitError{Code: command.ExitNotFound, Err: err}
	}
	return err
}

func usageError(format string, args ...any) error {
	return &command.ExitError{Code: command.ExitUsage, Err: fmt.Errorf(format, args...)}
}

// printPlain prints a listing that is not an answer of the API. Its JSON form is {name: rows}.
func printPlain[T any](cmd *cobra.Command, f format, name string, l listing[T]) error {
	if f == "json" {
		return printIndented(cmd.OutOrStdout(), map[string][]T{name: append([]T{}, l.rows...)})
	}
	return l.print(cmd, f)
}

func printIndented(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// A moment is a flag that holds a time, or how long ago it was.
type moment time.Time

func (*moment) Type() string { return "time" }

func (m *moment) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return time.Time(*m).Format(time.RFC3339)
}

func (m *moment) Set(text string) error {
	at, ok := report.ParseTime(text)
	if !ok {
		at, ok = report.ParseTime(text + "T00:00:00")
	}
	if ago, err := settings.ParseDuration(text); err == nil {
		at, ok = time.Now().Add(-ago), true
	}
	if !ok {
		return fmt.Errorf("%q is neither a time such as 2026-03-01T14:00:00Z nor a duration such as 10m or 2d", text)
	}
	*m = moment(at)
	return nil
}
