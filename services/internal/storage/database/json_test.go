package database_test

import (
	"encoding/json"
	"maps"
	"testing"
	"unicode/utf8"

	"example.com/muster/services/internal/storage/database"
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

func TestMapsAreReadAsTheLibraryReadsThem(t *testing.T) {
	db := open(t)
	for _, text := range []string{
		`{}`, `null`, `{"":""}`, `{"a":"b","é":"}","c":": ","{":", "}`, `{"a":"\"","b":"\n"}`, `{"a":null,"b":"c"}`,
		`{"a":1}`, `{"a":"b","c":["d"]}`, `{"a":{"b":"c"}}`, `["a"]`, `"}"`,
	} {
		var got, want map[string]string
		err, wantErr := db.QueryRow(t.Context(), "SELECT $1::text::jsonb", text).Scan(&got), json.Unmarshal([]byte(text), &want)
		if (err == nil) != (wantErr == nil) || !maps.Equal(got, want) {
			t.Errorf("%s gave %q, %v; want %q, %v", text, got, err, want, wantErr)
		}
	}
}
