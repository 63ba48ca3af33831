package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

func topicsCommand() *cobra.Command {
	var (
		brokers          brokers
		output           format
		tail             inspect.Tail
		fromStart, toEnd bool
	)
	cmd := &cobra.Command{
		Use: "tail [TOPIC...]", Short: "Print records as they come, whichever their encoding",
		Long: `Print the records of some topics, or of all. It starts with the next record and waits for more,
unless told otherwise. Each partition's records are in order, and all of them roughly by time.

Kinds: ` + strings.Join(inspect.Kinds[:10], ", ") + ",\n" + strings.Join(inspect.Kinds[10:], ", ") + ".",
		Example: "  muster topics tail --backend prod --node gpu-17 --since 1h\n  muster topics tail task-changes --kind correction --to-end -o json",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if tail.Topics, err = brokers.topics(args); err != nil {
				return err
			}
			for _, kind := range tail.Kinds {
				if !slices.Contains(inspect.Kinds, kind) {
					return usageError("--kind: %q is not one of %s", kind, strings.Join(inspect.Kinds, ", "))
				}
			}
			if fromStart && !tail.Since.IsZero() {
				return usageError("give either --from-start or --since")
			}
			tail.Follow, tail.OnlyNew = !toEnd, !toEnd && !fromStart && tail.Since.IsZero()
			var show func(inspect.Entry) error
			tail.Started = func() {
				if show = entryPrinter(cmd.OutOrStdout(), output); tail.OnlyNew {
					fmt.Fprintln(cmd.ErrOrStderr(), "Waiting for new records. For earlier ones, add --since or --from-start.")
				}
			}
			err = brokers.inspect(cmd, func(ctx context.Context, in *inspect.Inspector) error {
				return in.Tail(ctx, tail, func(e inspect.Entry) error { return show(e) })
			})
			if tail.Follow && errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
	flags := cmd.Flags()
	brokers.BindConnection(flags)
	output.bind(flags)
	flags.StringVarP(&tail.Backend, "backend", "b", "", "only records of this backend")
	flags.StringVar(&tail.Node, "node", "", "only records about this hostname, its tasks included")
	flags.StringSliceVar(&tail.Kinds, "kind", nil, "only records of these kinds")
	flags.BoolVar(&fromStart, "from-start", false, "start with the oldest record")
	flags.Var((*moment)(&tail.Since), "since", "start at a time, or as long ago as 10m or 2d")
	flags.BoolVar(&toEnd, "to-end", false, "stop at the newest record; without --since, start with the oldest")
	return parent("topics", "Look at Kafka's records", cmd)
}

// topics reads names with or without their prefix. None means all.
func (b *brokers) topics(names []string) (topics []registry.Topic, err error) {
	for _, name := range names {
		topic := registry.Topic(name)
		if !slices.Contains(registry.Topics, topic) {
			topic = b.Topic(name)
		}
		if !slices.Contains(registry.Topics, topic) {
			return nil, usageError("%q is not one of the topics %v", name, registry.Topics)
		}
		if !slices.Contains(topics, topic) {
			topics = append(topics, topic)
		}
	}
	if len(topics) == 0 {
		return registry.Topics, nil
	}
	return topics, nil
}

// entryPrinter writes any header, and returns a function that writes each entry at once as one line.
func entryPrinter(out io.Writer, f format) func(inspect.Entry) error {
	const millisecondTime = "2006-01-02T15:04:05.000Z"
	when := func(e inspect.Entry) string { return e.Record.Timestamp.UTC().Format(millisecondTime) }
	switch f {
	case "json":
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return func(e inspect.Entry) error { return encoder.Encode(newEntryJSON(e)) }
	case "csv":
		row := func(cells ...string) error {
			for i, cell := range cells {
				cells[i] = spreadsheetText(safetext.Clean(cell))
			}
			return csv.NewWriter(out).WriteAll([][]string{cells})
		}
		_ = row("time", "topic", "partition", "offset", "kind", "key", "summary") // The next row fails too.
		return func(e inspect.Entry) error {
			r := e.Record
			return row(when(e), r.Topic, strconv.Itoa(int(r.Partition)), strconv.FormatInt(r.Offset, 10), e.Kind, string(r.Key), e.Summary)
		}
	}
	// Rows are not known in advance, so the widths are fixed.
	const layout = "%-24s  %-28s  %-14s  %-32s  %s\n"
	fmt.Fprintf(out, layout, "TIME", "RECORD", "KIND", "KEY", "SUMMARY")
	return func(e inspect.Entry) error {
		r := e.Record
		cell := func(text string) string { return cmp.Or(command.Printable(safetext.Shorten(text, 300)), "-") }
		_, err := fmt.Fprintf(out, layout, when(e), fmt.Sprintf("%s/%d:%d", r.Topic, r.Partition, r.Offset), cell(e.Kind), cell(string(r.Key)), cell(e.Summary))
		return err
	}
}

type entryJSON struct {
	Time      time.Time       `json:"time"`
	Topic     string          `json:"topic"`
	Partition int32           `json:"partition"`
	Offset    int64           `json:"offset"`
	Key       string          `json:"key"`
	Kind      string          `json:"kind"`
	Value     json.RawMessage `json:"value,omitempty"`
	// These stand in for a value that cannot be decoded.
	Error string `json:"error,omitempty"`
	Bytes []byte `json:"bytes,omitempty"`
}

func newEntryJSON(e inspect.Entry) entryJSON {
	r := e.Record
	line := entryJSON{Time: r.Timestamp.UTC(), Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: string(r.Key), Kind: e.Kind}
	line.Error = e.Summary
	if e.Value != nil {
		// Protobuf holds times that JSON has no form for.
		value, err := record.JSON.Marshal(e.Value)
		if err == nil {
			line.Value, line.Error = value, ""
			return line
		}
		line.Error = err.Error()
	}
	line.Bytes = r.Value
	return line
}
