package record

import (
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"

	operatorpb "example.com/muster/proto/operator"
)

// A Pair is an entry of a map.
type Pair struct{ Key, Value string }

// Pairs are a map that is cheap to build and to write out. They are in the order of PostgreSQL's
// jsonb, shorter keys first, so equal maps give equal bytes.
type Pairs []Pair

func byKey(a, b Pair) int {
	if len(a.Key) != len(b.Key) {
		return len(a.Key) - len(b.Key)
	}
	return strings.Compare(a.Key, b.Key)
}

// PairsOf sorts a map's entries.
func PairsOf(m map[string]string) Pairs {
	pairs := make(Pairs, 0, len(m))
	for key, value := range m {
		pairs = append(pairs, Pair{key, value})
	}
	slices.SortFunc(pairs, byKey)
	return pairs
}

// LabelsOf returns a node's labels, also if it was decoded with LabelsEncoded.
func LabelsOf(body *operatorpb.UpdateNodeBody) Pairs {
	wire := body.ProtoReflect().GetUnknown()
	pairs := encodedLabels(wire)
	count := len(pairs)
	slices.SortFunc(pairs, byKey)
	switch {
	case count == 0:
		return PairsOf(body.GetLabelFields())
	case len(slices.CompactFunc(pairs, func(a, b Pair) bool { return a.Key == b.Key })) < count:
		// Of a key's repeats the last counts.
		return PairsOf(maps.Collect(encodedLabels(wire).All()))
	}
	return pairs
}

// encodedLabels cannot fail: the library has checked the bytes, or Decode has written them as a key and then a value.
func encodedLabels(wire []byte) Pairs {
	const labelsField, typicalEntry = 6, 40
	text, pairs := string(wire), make(Pairs, 0, len(wire)/typicalEntry)
	for at := 0; at < len(wire); {
		entry, _ := readField(wire[at:])
		if entry.number == labelsField && entry.sized {
			keyAt := at + entry.start
			key, _ := readField(wire[keyAt:])
			valueAt := keyAt + key.end
			value, _ := readField(wire[valueAt:])
			pairs = append(pairs, Pair{text[keyAt+key.start : valueAt], text[valueAt+value.start : valueAt+value.end]})
		}
		at += entry.end
	}
	return pairs
}

// Get returns a key's value, or nothing.
func (p Pairs) Get(key string) string {
	if i, found := slices.BinarySearchFunc(p, Pair{Key: key}, byKey); found {
		return p[i].Value
	}
	return ""
}

// All yields each key and value.
func (p Pairs) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for _, pair := range p {
			if !yield(pair.Key, pair.Value) {
				return
			}
		}
	}
}

// UnmarshalJSON reads an object.
func (p *Pairs) UnmarshalJSON(text []byte) error {
	var m map[string]string
	err := json.Unmarshal(text, &m)
	*p = PairsOf(m)
	return err
}
