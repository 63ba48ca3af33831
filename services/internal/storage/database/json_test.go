package database_test

import (
	"encoding/json"
	"maps"
	"testing"
)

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
