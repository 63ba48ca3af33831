package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/term"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/storage/record"
)

func deadLettersCommand() *cobra.Command {
	var b brokers
	cmd := parent("dead-letters", "See and retry what could not be used", listLettersCommand(&b), showLetterCommand(&b), retryLettersCommand(&b))
	b.BindConnection(cmd.PersistentFlags())
	return cmd
}

type letterJSON struct {
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Service string    `json:"service"`
	Backend string    `json:"backend"`
	Key     string    `json:"key"`
	Reason  string    `json:"reason"`
	Origin  string    `json:"origin"`
	Size    int64     `json:"size"`
	// Only `show` gives these: the report if the value can be decoded, and otherwise its bytes.
	Report    json.RawMessage `json:"report,omitempty"`
	Bytes     []byte          `json:"bytes,omitempty"`
	Shortened bool            `json:"shortened,omitempty"`
}

func newLetterJSON(l inspect.Letter) letterJSON {
	j := letterJSON{ID: l.ID, Time: l.GetTime().AsTime(), Service: l.GetService(), Backend: l.GetBackend(), Key: l.Key, Reason: l.GetReason(), Size: l.GetSize()}
	if o := l.GetOrigin(); o != nil {
		j.Origin = fmt.Sprintf("%s/%d:%d", o.GetTopic(), o.GetPartition(), o.GetOffset())
	}
	return j
}

var (
	letterTable = []column[letterJSON]{
		{"id", func(l letterJSON) string { return l.ID }},
		{"age", func(l letterJSON) string { return age(times.ToProto(l.Time)) }},
		{"service", func(l letterJSON) string { return l.Service }},
		{"key", func(l letterJSON) string { return l.Key }},
		{"reason", func(l letterJSON) string { return l.Reason }},
	}
	letterCSV = []column[letterJSON]{
		{"id", func(l letterJSON) string { return l.ID }},
		{"time", func(l letterJSON) string { return l.Time.Format(time.RFC3339Nano) }},
		{"service", func(l letterJSON) string { return l.Service }},
		{"backend", func(l letterJSON) string { return l.Backend }},
		{"key", func(l letterJSON) string { return l.Key }},
		{"origin", func(l letterJSON) string { return l.Origin }},
		{"size", func(l letterJSON) string { return strconv.FormatInt(l.Size, 10) }},
		{"reason", func(l letterJSON) string { return l.Reason }},
	}
)

func listLettersCommand(b *brokers) *cobra.Command {
	var (
		output format
		query  inspect.LetterQuery
	)
	cmd := &cobra.Command{Use: "list", Short: "List the newest dead letters", Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return b.inspect(cmd, func(ctx context.Context, in *inspect.Inspector) error {
			letters, total, err := in.Letters(ctx, query)
			if err != nil {
				return err
			}
			if total > len(letters) {
				defer fmt.Fprintf(cmd.ErrOrStderr(), "These are the newest %d of %d. For more, raise --limit.\n", len(letters), total)
			}
			var rows []letterJSON
			for _, l := range letters {
				rows = append(rows, newLetterJSON(l))
			}
			return printPlain(cmd, output, "dead_letters", listing[letterJSON]{rows: rows, table: letterTable, csv: letterCSV, empty: "No dead letters."})
		})
	}
	flags := cmd.Flags()
	output.bind(flags)
	flags.StringVarP(&query.Backend, "backend", "b", "", "only this backend's")
	flags.StringVar(&query.Node, "node", "", "only those about this hostname")
	flags.StringVar(&query.Service, "service", "", "only those that this service gave up on")
	flags.Var((*moment)(&query.Since), "since", "only those since a time, or as long ago as 10m or 2d")
	settings.Int(flags, &query.Limit, "limit", 100, 1, 1_000_000, "most to list")
	return cmd
}

func showLetterCommand(b *brokers) *cobra.Command {
	var (
		output    format
		onlyValue bool
	)
	cmd := &cobra.Command{Use: "show ID", Short: "Show a dead letter with its value", Args: cobra.ExactArgs(1)}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return b.inspect(cmd, func(ctx context.Context, in *inspect.Inspector) error {
			letter, err := in.Letter(ctx, args[0])
			if err != nil {
				return err
			}
			out, shown := cmd.OutOrStdout(), newLetterJSON(letter)
			report, err := letter.Report()
			if err == nil {
				shown.Report, err = record.JSON.Marshal(report)
			}
			if shown.Shortened = letter.Shortened(); err != nil {
				shown.Bytes = letter.GetValue()
				fmt.Fprintf(cmd.ErrOrStderr(), "The value is shown as it is: %s\n", command.Printable(err.Error()))
			}
			switch {
			case onlyValue:
			case output == "json":
				return printIndented(out, shown)
			case output == "csv":
				return printCSV(out, letterCSV, []letterJSON{shown})
			default:
				for _, c := range letterCSV {
					fmt.Fprintf(out, "%-9s%s\n", c.name, cmp.Or(command.Printable(c.value(shown)), "-"))
				}
				fmt.Fprintln(out)
			}
			return printValue(out, shown)
		})
	}
	output.bind(cmd.Flags())
	cmd.Flags().BoolVar(&onlyValue, "value", false, "print only the value, to edit for 'retry --file'")
	return cmd
}

func printValue(out io.Writer, l letterJSON) (err error) {
	if l.Report != nil {
		return printIndented(out, l.Report)
	}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		_, err = fmt.Fprintf(out, "%q\n", l.Bytes)
	} else {
		_, err = out.Write(l.Bytes)
	}
	return err
}

func retryLettersCommand(b *brokers) *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use: "retry ID...", Short: "Put dead letters back on the topics where they belong", Args: cobra.MinimumNArgs(1),
		Long: `Put each report on the topic where it belongs, with its first time of receipt. If one was
shortened or would fail again, none is retried. The letters stay, and retrying twice does no harm.`,
		Example: "  muster dead-letters show 3:41 --value > report.json\n  $EDITOR report.json\n  muster dead-letters retry 3:41 --file report.json",
	}
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if file != "" && len(ids) > 1 {
			return usageError("--file replaces one dead letter, not %d", len(ids))
		}
		replacement, err := readReplacement(cmd, file)
		if err != nil {
			return usageError("--file %s: %w", file, err)
		}
		return b.inspect(cmd, func(ctx context.Context, in *inspect.Inspector) error {
			records := make([]*kgo.Record, len(ids))
			for i, id := range ids {
				letter, err := in.Letter(ctx, id)
				if err == nil {
					records[i], err = in.PrepareRetry(ctx, letter, replacement)
				}
				if _, unfit := errors.AsType[*inspect.UnfitError](err); unfit && file == "" {
					return fmt.Errorf("%s\nEdit the output of 'muster dead-letters show %s --value', and give it with --file", command.Printable(err.Error()), id)
				} else if err != nil {
					return err
				}
			}
			for i, r := range records {
				if err := in.Retry(ctx, r); err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "Put %s on %s.\n", ids[i], r.Topic)
			}
			return nil
		})
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "a Report in JSON to send instead; - for standard input")
	return cmd
}

func readReplacement(cmd *cobra.Command, path string) (*musterv1.Report, error) {
	switch path {
	case "":
		return nil, nil
	case "-":
		return inspect.ReadReplacement(cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return inspect.ReadReplacement(file)
}
