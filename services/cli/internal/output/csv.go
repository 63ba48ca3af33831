package output

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
)

// PrintCSV writes a header and the rows.
func PrintCSV[T any](out io.Writer, columns []Column[T], rows []T) error {
	return csv.NewWriter(out).WriteAll(csvLines(columns, rows))
}

// csvLines returns the cells of the header, and then of each row.
func csvLines[T any](columns []Column[T], rows []T) [][]string {
	lines := make([][]string, 1+len(rows))
	for _, c := range columns {
		lines[0] = append(lines[0], c.Name)
		for i, row := range rows {
			lines[1+i] = append(lines[1+i], CSVCell(c.Value(row)))
		}
	}
	return lines
}

// CSVCell keeps a spreadsheet from running a cell as a formula. It leaves numbers alone.
func CSVCell(cell string) string {
	if _, err := strconv.ParseFloat(cell, 64); err == nil {
		return cell
	}
	text := strings.TrimLeft(cell, " \t\r\n")
	if text != "" && strings.ContainsRune("=+-@", rune(text[0])) {
		return "'" + cell
	}
	return cell
}
