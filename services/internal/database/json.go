package database

import (
	"encoding/json"
	"slices"
	"strings"
)

// JSONObject encodes a map for a jsonb column, as an empty object even if it is nil.
func JSONObject(m map[string]string) []byte { return AppendJSONObject(make([]byte, 0, 2+32*len(m)), m) }

// AppendJSONObject is several times faster than json.Marshal. Keys are in jsonb's own order, shorter
// ones first, so equal maps give equal bytes and PostgreSQL finds them sorted.
func AppendJSONObject(to []byte, m map[string]string) []byte {
	type pair struct{ key, value string }
	pairs := make([]pair, 0, 64)
	for key, value := range m {
		pairs = append(pairs, pair{key, value})
	}
	slices.SortFunc(pairs, func(a, b pair) int {
		if len(a.key) != len(b.key) {
			return len(a.key) - len(b.key)
		}
		return strings.Compare(a.key, b.key)
	})
	to = append(to, '{')
	for i, p := range pairs {
		if i > 0 {
			to = append(to, ',')
		}
		to = appendJSONString(append(appendJSONString(to, p.key), ':'), p.value)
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
