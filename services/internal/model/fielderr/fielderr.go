// Package fielderr says which field of a definition is wrong, so that the CLI can point at its line.
package fielderr

import "fmt"

// An Error names a field by a path such as platforms[0].name.
type Error struct {
	Path string
	Err  error
}

func (e *Error) Error() string { return e.Path + ": " + e.Err.Error() }

// Field returns the path.
func (e *Error) Field() string { return e.Path }

// New returns an Error, with a cause formatted as by fmt.Errorf.
func New(path, format string, args ...any) error {
	return &Error{path, fmt.Errorf(format, args...)}
}

// Wrap returns err as an Error, unless it is nil.
func Wrap(path string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{path, err}
}
