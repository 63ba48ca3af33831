// Package conditions decides from a node's conditions whether it is available, by OSMO's rules.
package conditions

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Limits on a backend's rules.
const (
	MaxRules        = 100
	MaxPatternBytes = 256
)

const ready = "Ready"

// Rules are compiled condition rules.
type Rules struct {
	patterns map[string]string
	rules    []rule
}

type rule struct{ conditionType, status *regexp.Regexp }

// Default requires only that Ready be True.
func Default() Rules {
	rules, _ := Compile(nil) // No patterns, no errors.
	return rules
}

// Compile reads rules that map a pattern for condition types, anchored at its start, to a pattern
// for the whole of a status. Ready=True is added unless a rule covers Ready.
func Compile(patterns map[string]string) (Rules, error) {
	if len(patterns) > MaxRules {
		return Rules{}, fmt.Errorf("there are %d rules; the limit is %d", len(patterns), MaxRules)
	}
	r := Rules{patterns: map[string]string{}}
	for _, conditionType := range slices.Sorted(maps.Keys(patterns)) {
		if err := r.add(conditionType, patterns[conditionType]); err != nil {
			return Rules{}, fmt.Errorf("rule %.64q: %w", conditionType+"="+patterns[conditionType], err)
		}
	}
	if !slices.ContainsFunc(r.rules, func(one rule) bool { return one.conditionType.MatchString(ready) }) {
		if err := r.add(ready, "True"); err != nil {
			return Rules{}, err
		}
	}
	if !r.Accepts(ready, "True") || r.Accepts(ready, "False") || r.Accepts(ready, "Unknown") {
		return Rules{}, errors.New("rules that cover the Ready condition must accept True for it, and nothing else")
	}
	return r, nil
}

func (r *Rules) add(conditionType, status string) error {
	for _, pattern := range []string{conditionType, status} {
		if pattern == "" || len(pattern) > MaxPatternBytes || strings.ContainsFunc(pattern, unicode.IsControl) {
			return fmt.Errorf("a pattern must be 1 to %d bytes of plain text", MaxPatternBytes)
		}
		if _, err := regexp.Compile(pattern); err != nil {
			return err
		}
	}
	var (
		one rule
		err error
	)
	if one.conditionType, err = regexp.Compile("^(?:" + conditionType + ")"); err != nil {
		return err
	}
	if one.status, err = regexp.Compile("^(?:" + status + ")$"); err != nil {
		return err
	}
	if !slices.ContainsFunc([]string{"True", "False", "Unknown"}, one.status.MatchString) {
		return errors.New("its status matches none of True, False and Unknown")
	}
	r.patterns[conditionType], r.rules = status, append(r.rules, one)
	return nil
}

// Patterns returns the rules as agents are sent them, which is never empty.
func (r Rules) Patterns() map[string]string { return maps.Clone(r.patterns) }

// Accepts says whether a condition leaves its node available: either no rule covers it, or one of
// those that do accepts its status.
func (r Rules) Accepts(conditionType, status string) bool {
	covered := false
	for _, one := range r.rules {
		if one.conditionType.MatchString(conditionType) {
			if one.status.MatchString(status) {
				return true
			}
			covered = true
		}
	}
	return !covered
}
