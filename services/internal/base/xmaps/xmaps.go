// Package xmaps has what the standard library's maps lacks.
package xmaps

import (
	"cmp"
	"iter"
	"maps"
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
		for _, key := range sortedKeys(m) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func sortedKeys(m map[string]string) []string {
	if len(m) == 0 || len(m) >= len(lastKeys) {
		return slices.SortedFunc(maps.Keys(m), compare)
	}
	last := &lastKeys[len(m)]
	if keys := last.Load(); keys != nil && hasAll(m, *keys) {
		return *keys
	}
	keys := make([]string, 0, len(m))
	for key := range m {
		// A key may be part of a much larger string, which would be kept with it.
		keys = append(keys, strings.Clone(key))
	}
	slices.SortFunc(keys, compare)
	if longest := keys[len(keys)-1]; len(longest) <= longestKeptKey {
		last.Store(&keys)
	}
	return keys
}

func hasAll(m map[string]string, keys []string) bool {
	for _, key := range keys {
		if _, ok := m[key]; !ok {
			return false
		}
	}
	return true
}

func compare(a, b string) int {
	if len(a) != len(b) {
		return cmp.Compare(len(a), len(b))
	}
	return strings.Compare(a, b)
}
