// Package reload keeps values that come from files up to date.
package reload

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	interval = time.Second
	maxBytes = 4 << 20
)

// A Value is what some text files hold. It is safe for concurrent use.
//
// The files are read again, by name, when the value is used. Unlike a watch, that survives
// Kubernetes' swap of a symlink and an editor's rename.
type Value[T any] struct {
	setting string
	paths   []string
	parse   func(contents [][]byte) (T, error)
	log     *slog.Logger

	mu        sync.Mutex
	current   T
	contents  [][]byte
	readAt    time.Time
	lastError string
}

// Load reads the files for the first time. Errors and logs name the setting and never the paths,
// since a secret may have been given in place of one.
func Load[T any](log *slog.Logger, setting string, parse func(contents [][]byte) (T, error), paths ...string) (*Value[T], error) {
	v := &Value[T]{setting: setting, paths: paths, parse: parse, log: log}
	if _, err := v.readLocked(); err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	return v, nil
}

// Get returns the last value that was valid, so files that are halfway through a change do no harm.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Since(v.readAt) < interval {
		return v.current
	}
	changed, err := v.readLocked()
	switch {
	case err == nil:
		v.lastError = ""
		if changed {
			v.log.Info("reloaded a file", "setting", v.setting)
		}
	case err.Error() != v.lastError:
		v.lastError = err.Error()
		v.log.Warn("cannot reload a file, so what it last held stays in force", "setting", v.setting, "error", err)
	}
	return v.current
}

func (v *Value[T]) readLocked() (changed bool, err error) {
	v.readAt = time.Now()
	contents := make([][]byte, len(v.paths))
	for i, path := range v.paths {
		if contents[i], err = readText(path); err != nil {
			if failed, ok := err.(*os.PathError); ok { //nolint:errorlint // Only an unwrapped one has no more to say.
				err = fmt.Errorf("cannot read the file: %w", failed.Err)
			}
			return false, err
		}
	}
	if slices.EqualFunc(contents, v.contents, bytes.Equal) {
		return false, nil
	}
	parsed, err := v.parse(contents)
	if err != nil {
		return false, err
	}
	v.current, v.contents = parsed, contents
	return true, nil
}

// readText drops a byte order mark, and decodes the UTF-16 that PowerShell writes.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if len(text) > maxBytes {
		return nil, fmt.Errorf("the file is over %d MiB", maxBytes>>20)
	}
	return text, err
}
