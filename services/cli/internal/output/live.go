package output

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
)

// A LiveListing prints rows as they come: as a table whose columns only widen, as CSV, or as one JSON object to a line.
type LiveListing[T proto.Message] struct {
	out        io.Writer
	format     Format
	table, csv []Column[T]
	hasHeader  bool
	widths     []int
}

// NewLiveListing returns a listing that writes to the command's output.
func NewLiveListing[T proto.Message](cmd *cobra.Command, format Format, table, csv []Column[T]) *LiveListing[T] {
	return &LiveListing[T]{
		out:    cmd.OutOrStdout(),
		format: format,
		table:  table,
		csv:    csv,
		widths: make([]int, len(table)),
	}
}

// Print writes more rows. The first call writes the header too, even if it has no rows.
func (l *LiveListing[T]) Print(rows []T) error {
	firstLine := 0
	if l.hasHeader {
		firstLine = 1
	}
	l.hasHeader = true
	switch l.format {
	case JSON:
		return l.printJSONLines(rows)
	case CSV:
		return csv.NewWriter(l.out).WriteAll(csvLines(l.csv, rows)[firstLine:])
	}
	return l.printAligned(tableLines(l.table, rows)[firstLine:])
}

func (l *LiveListing[T]) printAligned(lines [][]string) error {
	for _, cells := range lines {
		for i, cell := range cells {
			l.widths[i] = max(l.widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, cells := range lines {
		for i := range cells[:len(cells)-1] {
			cells[i] = fmt.Sprintf("%-*s", l.widths[i], cells[i])
		}
		if _, err := fmt.Fprintln(l.out, strings.Join(cells, "  ")); err != nil {
			return err
		}
	}
	return nil
}

func (l *LiveListing[T]) printJSONLines(rows []T) error {
	for _, row := range rows {
		encoded, err := apiJSON.Marshal(row)
		if err != nil {
			return err
		}
		if err := json.NewEncoder(l.out).Encode(json.RawMessage(encoded)); err != nil {
			return err
		}
	}
	return nil
}
