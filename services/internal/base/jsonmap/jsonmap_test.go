package jsonmap

import (
	"encoding/json"
	"maps"
	"testing"
	"unicode/utf8"
)

func FuzzParseAgreesWithTheLibrary(f *testing.F) {
	for _, text := range []string{`{}`, `{"a": "b", "}": "{"}`, `{"a":"\n"}`, `{"a":"b","a":"c"}`, `{"a":1}`, `{"a":"b",}`, `["a"]`, `{"a":"b"}}`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := Parse(text)
		if got == nil || !utf8.ValidString(text) {
			return
		}
		var want map[string]string
		if err := json.Unmarshal([]byte(text), &want); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %q; want %q, %v", got, want, err)
		}
	})
}

func TestAMapIsCutOutAndFilledIn(t *testing.T) {
	const (
		whole   = `{"other":{"labels":{"x":"y"}},"node":{"name":"\"labels\":{}","labels":{"b":"2","aa":"1"}}}`
		emptied = `{"other":{"labels":{"x":"y"}},"node":{"name":"\"labels\":{}","labels":{}}}`
	)
	labels, rest := Cut(whole, "node.labels")
	if !maps.Equal(labels, map[string]string{"aa": "1", "b": "2"}) || rest != emptied {
		t.Errorf("Cut gave %q and %s", labels, rest)
	}
	if got := Drop(whole, "node.labels"); got != emptied {
		t.Errorf("Drop gave %s", got)
	}
	if got := Fill(emptied, "node.labels", labels); got != whole {
		t.Errorf("Fill gave %s", got)
	}
	for _, path := range []string{"node", "node.name", "absent"} {
		if entries, rest := Cut(whole, path); entries != nil || rest != whole {
			t.Errorf("Cut of %s gave %q and %s", path, entries, rest)
		}
	}
}
