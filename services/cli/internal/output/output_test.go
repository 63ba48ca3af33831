package output

import (
	"strings"
	"testing"
)

var oneColumn = []Column[string]{Col("the_text", func(s string) string { return s })}

func TestCSVCellsCannotBecomeFormulas(t *testing.T) {
	var out strings.Builder
	if err := PrintCSV(&out, oneColumn, []string{"=1+1", "\t@SUM(A1)", "+cmd", "-2+3", "-1", "a=b"}); err != nil {
		t.Fatal(err)
	}
	if want := "the_text\n'=1+1\n'\t@SUM(A1)\n'+cmd\n'-2+3\n-1\na=b\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestTableCellsCannotDriveTheTerminal(t *testing.T) {
	var out strings.Builder
	if err := printTable(&out, oneColumn, []string{"\x1b[2Jtwo\nlines", ""}); err != nil {
		t.Fatal(err)
	}
	if want := "THE-TEXT\n\ufffd[2Jtwo lines\n-\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
