package database

import (
	"encoding/json"

	"example.com/muster/services/internal/base/jsonmap"
)

// JSONObject encodes a map for a jsonb column, as an empty object even if it is nil.
func JSONObject(m map[string]string) []byte {
	return jsonmap.Append(make([]byte, 0, jsonmap.Size(m)), m)
}

// unmarshalJSON is json.Unmarshal, with a fast path for labels and quantities.
func unmarshalJSON(data []byte, target any) error {
	if into, ok := target.(*map[string]string); ok && *into == nil {
		*into = jsonmap.Parse(string(data))
		if *into != nil {
			return nil
		}
	}
	return json.Unmarshal(data, target)
}
