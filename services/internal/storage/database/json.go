package database

import (
	"encoding/json"
	"strings"
)

// JSONObject encodes a map for a jsonb column, as an empty object even if it is nil.
func JSONObject(m map[string]string) []byte {
	if m == nil {
		return []byte("{}")
	}
	encoded, _ := json.Marshal(m) // Strings always encode.
	return encoded
}

// unmarshalJSON is json.Unmarshal, with a fast path for labels and quantities. Whatever that path
// cannot read goes to the library, so the result is always the library's.
func unmarshalJSON(data []byte, target any) error {
	if into, ok := target.(*map[string]string); ok && *into == nil {
		*into = plainObject(string(data))
		if *into != nil {
			return nil
		}
	}
	return json.Unmarshal(data, target)
}

// plainObject reads an object of strings without escapes, spaced as jsonb prints it. For all else it is nil.
func plainObject(text string) map[string]string {
	if strings.Contains(text, `\`) {
		return nil
	}
	object := make(map[string]string, strings.Count(text, `"`)/4)
	for before := "{"; text != "}"; before = ", " {
		// Each of these is what comes before a quotation mark.
		var lead, key, colon, value string
		for _, piece := range []*string{&lead, &key, &colon, &value} {
			*piece, text, _ = strings.Cut(text, `"`)
		}
		if lead != before || colon != ": " {
			return nil
		}
		object[key] = value
	}
	return object
}
