package debug

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestAReplacementIsReadAsEditorsSaveIt(t *testing.T) {
	const text = "\r\n{\"backend\":\r\n\t\"zürich\"}\r\n\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{text, "\ufeff" + text, wide} {
		if r, err := ReadReplacement(strings.NewReader(saved)); err != nil || r.GetBackend() != "zürich" {
			t.Errorf("%q was read as %v, %v", saved, r, err)
		}
	}
	for saved, cause := range map[string]string{" \n": "empty", `{"bakend": "b"}`: "bakend", text + text: "not a Report"} {
		if _, err := ReadReplacement(strings.NewReader(saved)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q ended with %v, want %q", saved, err, cause)
		}
	}
}
