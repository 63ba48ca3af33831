package rule

import (
	"encoding/json"

	"example.com/muster/services/internal/base/xmaps"
)

// Encode gives the JSON that is stored. Equal details give equal bytes, in this release and every
// other, since stored digests are hashes of them.
//
// It writes the three maps itself, after the other fields. json.Marshal would sort their keys
// differently, and is several times slower. Any other field needs no code here.
func (d Details) Encode() ([]byte, error) {
	const typicalEntry = 56
	labels, capacity, allocatable := d.Labels, d.Capacity, d.Allocatable
	d.Labels, d.Capacity, d.Allocatable = nil, nil, nil
	rest, err := json.Marshal(&d)
	if err != nil {
		return nil, err
	}
	object := make([]byte, 0, len(rest)+typicalEntry*(len(labels)+len(capacity)+len(allocatable)))
	object = append(object, rest[:len(rest)-len("}")]...)
	object = appendMap(object, "labels", labels)
	object = appendMap(object, "capacity", capacity)
	object = appendMap(object, "allocatable", allocatable)
	return append(object, '}'), nil
}

// appendMap adds a member to an object that has yet to be closed, unless the map is empty.
func appendMap(object []byte, name string, m map[string]string) []byte {
	if len(m) == 0 {
		return object
	}
	object = append(appendKey(object, name), '{')
	for key, value := range xmaps.ShortestFirst(m) {
		object = appendString(appendKey(object, key), value)
	}
	return append(object, '}')
}

func appendKey(object []byte, key string) []byte {
	if object[len(object)-1] != '{' {
		object = append(object, ',')
	}
	return append(appendString(object, key), ':')
}

func appendString(to []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			escaped, _ := json.Marshal(text) // Strings always encode.
			return append(to, escaped...)
		}
	}
	to = append(to, '"')
	to = append(to, text...)
	return append(to, '"')
}
