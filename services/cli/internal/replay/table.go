package replay

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
)

// maxCellBytes applies to the columns that are read.
const maxCellBytes = 4096

var (
	decimalNumber = regexp.MustCompile(`^\+?\d+([.,]\d+)?([eE][+-]?\d+)?$`)
	// 64.000 is sixty-four in some countries and sixty-four thousand in others.
	ambiguousNumber = regexp.MustCompile(`^\+?[1-9]\d{0,2}[.,]\d{3}$`)
	missingValues   = []string{"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", `\n`, "-"}
)

// A header is the row that names a table's columns.
type header struct {
	line      int
	separator rune
	columns   []string // as columnKey gives them
}

// parseHeader recognises the header of a node list or a pod list, whatever its separator.
func parseHeader(at origin, line string) (header, bool) {
	for _, separator := range ",;\t|" {
		cells, err := splitRow(line, separator)
		if err != nil {
			continue
		}
		h := header{at.line, separator, columnKeys(cells)}
		if h.count(nodeColumns) >= 3 || h.count(podColumns) >= 3 {
			return h, true
		}
	}
	return header{}, false
}

func (h header) count(columns []string) (found int) {
	for _, column := range columns {
		if slices.Contains(h.columns, columnKey(column)) {
			found++
		}
	}
	return found
}

// columnKey makes "CPU Milli" and "cpu_milli" the same.
func columnKey(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

func columnKeys(cells []string) []string { return xslices.Map(cells, columnKey) }

// splitRow reads one line on its own, so that a stray quote spoils no other.
func splitRow(line string, separator rune) ([]string, error) {
	cells := strings.Split(line, string(separator))
	if strings.Contains(line, `"`) {
		reader := csv.NewReader(strings.NewReader(strings.TrimRight(line, " ")))
		reader.Comma = separator
		reader.TrimLeadingSpace = separator != '\t'
		var err error
		cells, err = reader.Read()
		if err != nil {
			return nil, errors.New("a quote is misplaced, or not closed on this line")
		}
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	return cells, nil
}

// readTable gives each row below the header to add. Rows that fail become bad lines.
func (in *input) readTable(file string, r io.Reader, h header, columns []string, add func(*row) error) error {
	positions := map[string]int{}
	for _, column := range columns {
		i := slices.Index(h.columns, columnKey(column))
		if i < 0 {
			return fmt.Errorf("%s: the header has no column %s; it needs %s", origin{file, h.line}, column,
				strings.Join(columns, ", "))
		}
		if slices.Contains(h.columns[i+1:], h.columns[i]) {
			return fmt.Errorf("%s: the header has the column %s twice", origin{file, h.line}, column)
		}
		positions[column] = i
	}
	width := len(h.columns)
	for h.columns[width-1] == "" {
		width--
	}
	return eachLine(file, r, func(at origin, line string) error {
		if at.line <= h.line {
			return nil
		}
		cells, err := splitRow(line, h.separator)
		if err != nil {
			in.count(at, err)
			return nil
		}
		switch {
		case allEmpty(cells) || slices.Equal(columnKeys(cells), h.columns):
			return nil
		case !utf8.ValidString(line):
			err = errNotUTF8
		case len(cells) < width || !allEmpty(cells[min(len(h.columns), len(cells)):]):
			err = fmt.Errorf("the row has %d fields, but the header has %d", len(cells), width)
		default:
			err = add(&row{at: at, cells: cells, positions: positions})
		}
		in.count(at, err)
		return nil
	})
}

func allEmpty(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return cell != "" })
}

// A row reads cells by column, and keeps the first error.
type row struct {
	at        origin
	cells     []string
	positions map[string]int
	err       error
}

func (r *row) fail(column, problem string) {
	if r.err == nil {
		r.err = fmt.Errorf("%s is %s: %s", column, excerpt(r.cells[r.positions[column]]), problem)
	}
}

// text gives a cell, or "" for any usual spelling of a missing value.
func (r *row) text(column string) string {
	cell := r.cells[r.positions[column]]
	if slices.Contains(missingValues, strings.ToLower(cell)) {
		return ""
	}
	if len(cell) > maxCellBytes {
		r.fail(column, fmt.Sprintf("the limit is %d bytes", maxCellBytes))
	}
	return cell
}

func (r *row) name(column string) string {
	name := r.text(column)
	if strings.EqualFold(name, "total") {
		r.fail(column, "remove the row of totals")
	} else if err := report.CheckName("the name", name); err != nil {
		r.fail(column, err.Error())
	}
	return name
}

func (r *row) number(column string, limit int64) int64 {
	cell := r.text(column)
	if ambiguousNumber.MatchString(cell) {
		r.fail(column, "that is ambiguous; write it in plain digits, with no separator")
		return 0
	}
	if decimalNumber.MatchString(cell) {
		n, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64)
		if err == nil && n == math.Trunc(n) && n <= float64(limit) {
			return int64(n)
		}
	}
	r.fail(column, fmt.Sprintf("it must be a whole number from 0 to %d, in plain digits", limit))
	return 0
}
