package cli

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
)

// A format is the value of --output.
type format string

// bind offers the usual formats, and any more that the command has.
func (f *format) bind(flags *pflag.FlagSet, more ...format) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.Choice(own, f, "output", append([]format{"table", "json", "csv"}, more...), "form of the output")
	flag := own.Lookup("output")
	flag.Shorthand = "o"
	flags.AddFlag(flag)
}

// A column of a table. Its name is the header in CSV, and in capitals the header on a terminal.
type column[T any] struct {
	name  string
	value func(T) string
}

func (c column[T]) header() string { return strings.ToUpper(strings.ReplaceAll(c.name, "_", "-")) }

// A listing is one result in all its forms. Tables are for people; CSV has exact values.
type listing[T any] struct {
	// whole is the JSON form, as the API gives it.
	whole      proto.Message
	rows       []T
	table, csv []column[T]
	// empty is said, on standard error, in place of a table with no rows.
	empty string
}

func (l listing[T]) print(cmd *cobra.Command, f format) error {
	out := cmd.OutOrStdout()
	switch {
	case f == "json":
		return printJSON(out, l.whole)
	case f == "csv" && l.csv == nil:
		return printCSV(out, l.table, l.rows)
	case f == "csv":
		return printCSV(out, l.csv, l.rows)
	case len(l.rows) == 0:
		fmt.Fprintln(cmd.ErrOrStderr(), l.empty)
		return nil
	}
	return printTable(out, l.table, l.rows)
}

func printJSON(out io.Writer, m proto.Message) error {
	encoded, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(m)
	if err != nil {
		return err
	}
	return printIndented(out, json.RawMessage(encoded))
}

func printTable[T any](out io.Writer, columns []column[T], rows []T) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	line := func(cell func(column[T]) string) {
		cells := make([]string, len(columns))
		for i, c := range columns {
			cells[i] = cmp.Or(command.Printable(cell(c)), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	line(column[T].header)
	for _, row := range rows {
		line(func(c column[T]) string { return c.value(row) })
	}
	return table.Flush()
}

func printCSV[T any](out io.Writer, columns []column[T], rows []T) error {
	return printCSVRows(out, columns, rows, true)
}

func printCSVRows[T any](out io.Writer, columns []column[T], rows []T, withHeader bool) error {
	records := make([][]string, 1+len(rows))
	for _, c := range columns {
		records[0] = append(records[0], c.name)
		for i, row := range rows {
			records[1+i] = append(records[1+i], spreadsheetText(c.value(row)))
		}
	}
	if !withHeader {
		records = records[1:]
	}
	return csv.NewWriter(out).WriteAll(records)
}

// spreadsheetText keeps a spreadsheet from running a cell as a formula. Numbers are left alone.
func spreadsheetText(cell string) string {
	text := strings.TrimLeft(cell, " \t\r\n")
	if _, err := strconv.ParseFloat(cell, 64); err != nil && text != "" && strings.ContainsRune("=+-@", rune(text[0])) {
		return "'" + cell
	}
	return cell
}
