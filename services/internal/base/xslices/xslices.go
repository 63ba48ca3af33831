// Package xslices has what the standard library's slices lacks.
package xslices

// Map returns convert's result for each item, in order.
func Map[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
