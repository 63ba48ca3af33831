// Package settings declares flags that check their own values, and fills them from the environment.
package settings

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// EnvName is the environment variable that stands in for a flag.
func EnvName(flag string) string {
	return "MUSTER_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// FromEnv sets each flag that the command line left out from its variable, unless that is empty.
func FromEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		text := os.Getenv(EnvName(f.Name))
		if f.Changed || text == "" || f.Name == "help" || f.Name == "version" {
			return
		}
		if err := f.Value.Set(text); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", EnvName(f.Name), err))
		}
		f.Changed = true
	})
	return errors.Join(errs...)
}

// Name says how to give a setting, for use in errors.
func Name(flag string) string { return fmt.Sprintf("--%s (%s)", flag, EnvName(flag)) }

type value[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v value[T]) Type() string   { return v.kind }
func (v value[T]) String() string { return v.format(*v.target) }

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(strings.TrimSpace(text))
	if err == nil {
		*v.target = parsed
	}
	return err
}

// Day is the longest unit that a Duration flag takes.
const Day = 24 * time.Hour

// Duration declares a positive duration, in Go's form or in whole days such as 30d.
func Duration(flags *pflag.FlagSet, target *time.Duration, name string, initial time.Duration, usage string) {
	*target = initial
	flags.Var(value[time.Duration]{target, "duration", ParseDuration, formatDuration}, name, usage)
}

// ParseDuration reads what a Duration flag takes.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		d = time.Duration(days) * Day
	}
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a positive duration such as 90s, 5m or 7d", text)
	}
	return d, nil
}

func formatDuration(d time.Duration) string {
	if d > 0 && d%Day == 0 {
		return fmt.Sprintf("%dd", d/Day)
	}
	return d.String()
}

// Int declares a whole number from lowest to highest.
func Int(flags *pflag.FlagSet, target *int, name string, initial, lowest, highest int, usage string) {
	*target = initial
	flags.Var(value[int]{target, "int", func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < lowest || n > highest {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, lowest, highest)
		}
		return n, nil
	}, strconv.Itoa}, name, usage)
}

// Choice declares one of a few words. The first is the default.
func Choice[T ~string](flags *pflag.FlagSet, target *T, name string, choices []T, usage string) {
	*target = choices[0]
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = string(c)
	}
	flags.Var(value[T]{target, strings.Join(words, "|"), func(text string) (T, error) {
		if word := strings.ToLower(text); slices.Contains(words, word) {
			return T(word), nil
		}
		return "", fmt.Errorf("%q is not one of %s", text, strings.Join(words, ", "))
	}, func(c T) string { return string(c) }}, name, usage)
}
