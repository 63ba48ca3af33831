package output

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"example.com/muster/services/internal/base/command"
)

// Cell makes text fit for a table: one line that cannot drive the terminal, or a dash if it is empty.
func Cell(text string) string { return cmp.Or(command.Printable(text), "-") }

// tableLines returns the cells of the header, and then of each row.
func tableLines[T any](columns []Column[T], rows []T) [][]string {
	lines := make([][]string, 1+len(rows))
	for _, c := range columns {
		lines[0] = append(lines[0], strings.ToUpper(strings.ReplaceAll(c.Name, "_", "-")))
		for i, row := range rows {
			lines[1+i] = append(lines[1+i], Cell(c.Value(row)))
		}
	}
	return lines
}

func printTable[T any](out io.Writer, columns []Column[T], rows []T) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, cells := range tableLines(columns, rows) {
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
