// Package xmaps has what the standard library's maps lacks.
package xmaps

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
)

// lastKeys holds, for each size of map, the sorted keys of the last such map. Nodes of one kind have
// the same label keys, and checking that is several times quicker than sorting them again.
var lastKeys [256]atomic.Pointer[[]string]

// longestKeptKey is Kubernetes' limit for a label's key. It holds lastKeys to about 10 MiB at worst.
const longestKeptKey = 317

// ShortestFirst yields a map's entries in the order of PostgreSQL's jsonb: by the key's length, and then
// by its bytes.
func ShortestFirst(m map[string]string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		// A constant capacity keeps this off the heap for most maps.
		room := make([]string, 0, 64)
		keys := lastKeysOf(len(m))
		values := appendValues(room, m, keys)
		if len(values) < len(m) {
			keys = sortKeys(m)
			values = appendValues(room, m, keys)
		}
		for i, value := range values {
			if !yield(keys[i], value) {
				return
			}
		}
	}
}

// appendValues stops at the first key that the map lacks.
func appendValues(to []string, m map[string]string, keys []string) []string {
	for _, key := range keys {
		value, ok := m[key]
		if !ok {
			break
		}
		to = append(to, value)
	}
	return to
}

func lastKeysOf(size int) []string {
	if size >= len(lastKeys) || lastKeys[size].Load() == nil {
		return nil
	}
	return *lastKeys[size].Load()
}

// sortKeys is for a map that is not empty.
func sortKeys(m map[string]string) []string {
	keys := make([]string, 0, len(m))
	for key := range m {
		// A key may be part of a much larger string, which would be kept with it.
		keys = append(keys, strings.Clone(key))
	}
	slices.SortFunc(keys, compare)
	if longest := keys[len(keys)-1]; len(keys) < len(lastKeys) && len(longest) <= longestKeptKey {
		lastKeys[len(keys)].Store(&keys)
	}
	return keys
}

func compare(a, b string) int {
	if len(a) != len(b) {
		return cmp.Compare(len(a), len(b))
	}
	return strings.Compare(a, b)
}
