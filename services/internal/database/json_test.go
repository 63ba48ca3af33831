package database_test

import (
	"encoding/json"
	"maps"
	"testing"
	"unicode/utf8"

	"example.com/muster/services/internal/database"
)

func FuzzJSONObject(f *testing.F) {
	f.Add("plain", `"quoted\`, "é\n\x7f")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) || !utf8.ValidString(c) {
			t.Skip("text is cleaned before it is stored")
		}
		want, got := map[string]string{a: b, b: c, c: a}, map[string]string{}
		if err := json.Unmarshal(database.JSONObject(want), &got); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}
