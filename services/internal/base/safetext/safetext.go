// Package safetext makes text from outside fit to store.
package safetext

import "strings"

// Replacement stands in for what PostgreSQL cannot store as text: NUL and invalid UTF-8.
const Replacement = "\ufffd"

// Clean replaces what PostgreSQL cannot store.
func Clean(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, Replacement), "\x00", Replacement)
}

// Shorten cuts text to at most limit bytes, ending in an ellipsis if anything was cut.
func Shorten(text string, limit int) string {
	const ellipsis = "…"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
