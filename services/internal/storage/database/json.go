package database

import (
	"encoding/json"
	"strings"

	"example.com/muster/services/internal/storage/record"
)

// JSONObject encodes a map for a jsonb column, as an empty object even if it is nil.
func JSONObject(m map[string]string) []byte {
	return AppendJSONObject(make([]byte, 0, 2+32*len(m)), record.PairsOf(m))
}

// AppendJSONObject is several times faster than json.Marshal.
func AppendJSONObject(to []byte, pairs record.Pairs) []byte {
	to = append(to, '{')
	for i, p := range pairs {
		if i > 0 {
			to = append(to, ',')
		}
		to = appendJSONString(append(appendJSONString(to, p.Key), ':'), p.Value)
	}
	return append(to, '}')
}

func appendJSONString(to []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			escaped, _ := json.Marshal(text) // Strings always encode.
			return append(to, escaped...)
		}
	}
	return append(append(append(to, '"'), text...), '"')
}

// unmarshalJSON is json.Unmarshal, but several times faster for labels and quantities.
func unmarshalJSON(data []byte, target any) error {
	if into, ok := target.(*map[string]string); ok && *into == nil {
		if *into = plainObject(string(data)); *into != nil {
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
