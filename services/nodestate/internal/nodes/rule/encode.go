package rule

import (
	"encoding/json"

	"example.com/muster/services/internal/base/jsonmap"
)

// Encode gives the JSON that is stored. Equal details give equal bytes, in this release and every
// other, since stored digests are hashes of them. So the three maps stay after the other fields.
func (d Details) Encode() ([]byte, error) {
	labels, capacity, allocatable := d.Labels, d.Capacity, d.Allocatable
	d.Labels, d.Capacity, d.Allocatable = nil, nil, nil
	rest, err := json.Marshal(&d)
	if err != nil {
		return nil, err
	}
	object := make([]byte, 0, len(rest)+jsonmap.Size(labels)+jsonmap.Size(capacity)+jsonmap.Size(allocatable))
	object = append(object, rest[:len(rest)-len("}")]...)
	object = appendMap(object, `"labels":`, labels)
	object = appendMap(object, `"capacity":`, capacity)
	object = appendMap(object, `"allocatable":`, allocatable)
	return append(object, '}'), nil
}

// appendMap adds a member to an object that has yet to be closed, unless the map is empty.
func appendMap(object []byte, key string, m map[string]string) []byte {
	if len(m) == 0 {
		return object
	}
	if object[len(object)-1] != '{' {
		object = append(object, ',')
	}
	return jsonmap.Append(append(object, key...), m)
}

// Decode reads stored details.
func (d *Details) Decode(text string) error {
	d.Labels, text = jsonmap.Cut(text, "labels")
	d.Capacity, text = jsonmap.Cut(text, "capacity")
	d.Allocatable, text = jsonmap.Cut(text, "allocatable")
	return json.Unmarshal([]byte(text), d)
}
