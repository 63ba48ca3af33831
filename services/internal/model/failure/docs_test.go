package failure

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheDocsListEveryClass(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/incidents.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "\n| Class |")
	table, _, _ = strings.Cut(table, "\n\n")
	var listed []string
	for _, row := range regexp.MustCompile("\n\\| `(\\w+)` ").FindAllStringSubmatch(table, -1) {
		listed = append(listed, row[1])
	}
	if !slices.Equal(listed, ClassNames()) {
		t.Errorf("docs/incidents.md lists the classes %v, and the code has %v", listed, ClassNames())
	}
}
