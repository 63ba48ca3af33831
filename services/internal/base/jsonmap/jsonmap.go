// Package jsonmap reads and writes the JSON of a map of strings, such as a node's labels. encoding/json and
// protojson reflect on every entry, which makes these maps most of what a node costs.
package jsonmap

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"example.com/muster/services/internal/base/xmaps"
)

// Parse reads a valid object of strings that has no escape and no repeated key. For any other text it
// returns nil, and the caller leaves that text to its usual decoder.
func Parse(object string) map[string]string {
	if !strings.HasPrefix(object, "{") || strings.Contains(object, `\`) || !gjson.Valid(object) {
		return nil
	}
	const quotesEach = 4
	entries := make(map[string]string, strings.Count(object, `"`)/quotesEach)
	members := 0
	for key, value := range gjson.Parse(object).ForEach {
		members++
		if value.Type == gjson.String {
			entries[key.Str] = value.Str
		}
	}
	if len(entries) < members {
		return nil
	}
	return entries
}

// Cut reads the map at a path such as "node.labels", and returns the text with that map emptied. If Parse
// cannot read it, the text is unchanged.
func Cut(text, path string) (entries map[string]string, rest string) {
	found := gjson.Get(text, path)
	if entries = Parse(found.Raw); len(entries) == 0 {
		return nil, text
	}
	return entries, replace(text, found, "{}")
}

// Drop is Cut for a map that is not wanted. It does not check the map.
func Drop(text, path string) string { return replace(text, gjson.Get(text, path), "{}") }

// Fill is the reverse of Cut.
func Fill(text, path string, entries map[string]string) string {
	if len(entries) == 0 {
		return text
	}
	return replace(text, gjson.Get(text, path), string(Append(make([]byte, 0, Size(entries)), entries)))
}

func replace(text string, old gjson.Result, object string) string {
	if !old.IsObject() {
		return text
	}
	return text[:old.Index] + object + text[old.Index+len(old.Raw):]
}

// Size is about what Append adds for labels.
func Size(entries map[string]string) int {
	const typicalEntry = 56
	return typicalEntry * len(entries)
}

// Append writes a map. Its bytes must never change, since nodes' stored digests are hashes of them.
func Append(to []byte, entries map[string]string) []byte {
	to = append(to, '{')
	for key, value := range xmaps.ShortestFirst(entries) {
		if to[len(to)-1] != '{' {
			to = append(to, ',')
		}
		to = appendString(append(appendString(to, key), ':'), value)
	}
	return append(to, '}')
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
