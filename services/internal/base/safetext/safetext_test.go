package safetext

import "testing"

func TestShortenKeepsWholeCharacters(t *testing.T) {
	for text, want := range map[string]string{"123456": "123456", "1234567": "123…", "12ééé": "12…"} {
		if got := Shorten(text, 6); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
