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

	corev1 "k8s.io/api/core/v1"

	"example.com/muster/services/internal/model/fleet"
)

// Limits on a backend's rules.
const (
	MaxRules        = 100
	MaxPatternBytes = 256
)

// The statuses that a condition can have.
const (
	statusTrue    = string(corev1.ConditionTrue)
	statusFalse   = string(corev1.ConditionFalse)
	statusUnknown = string(corev1.ConditionUnknown)
)

// Rules say which statuses of which conditions leave a node available. For example, the rule
// nvidia.com/=False requires every condition whose type starts with nvidia.com/ to be False.
type Rules struct {
	patterns map[string]string
	rules    []rule
}

type rule struct{ conditionType, status *regexp.Regexp }

// Default requires only that Ready be True.
func Default() Rules {
	rules, _ := Compile(nil) // Only a pattern can cause an error.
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
	const ready = fleet.ReadyCondition
	if !slices.ContainsFunc(r.rules, func(one rule) bool { return one.conditionType.MatchString(ready) }) {
		if err := r.add(ready, statusTrue); err != nil {
			return Rules{}, err
		}
	}
	if !r.Accepts(ready, statusTrue) || r.Accepts(ready, statusFalse) || r.Accepts(ready, statusUnknown) {
		return Rules{}, errors.New("rules that cover the Ready condition must accept True for it, and nothing else")
	}
	return r, nil
}

func (r *Rules) add(conditionType, status string) error {
	for _, pattern := range []string{conditionType, status} {
		if pattern == "" || len(pattern) > MaxPatternBytes || strings.ContainsFunc(pattern, unicode.IsControl) {
			return fmt.Errorf("a pattern must be 1 to %d bytes of plain text", MaxPatternBytes)
		}
		// Each is compiled alone first, since a)(b would pass once it was in parentheses.
		if _, err := regexp.Compile(pattern); err != nil {
			return err
		}
	}
	typePattern, err := regexp.Compile("^(?:" + conditionType + ")")
	if err != nil {
		return err
	}
	statusPattern, matched, err := compileStatus(status)
	if err != nil {
		return err
	}
	if len(matched) == 0 {
		return errors.New("its status matches none of True, False and Unknown")
	}
	r.patterns[conditionType] = status
	r.rules = append(r.rules, rule{conditionType: typePattern, status: statusPattern})
	return nil
}

func compileStatus(status string) (pattern *regexp.Regexp, matched []string, err error) {
	pattern, err = regexp.Compile("^(?:" + status + ")$")
	if err != nil {
		return nil, nil, err
	}
	return pattern, slices.DeleteFunc([]string{statusTrue, statusFalse, statusUnknown}, func(s string) bool { return !pattern.MatchString(s) }), nil
}

// Patterns returns the rules as agents are sent them, which is never empty.
func (r Rules) Patterns() map[string]string { return maps.Clone(r.patterns) }

// SpellOut rewrites each pattern for statuses as the list of those that it matches, such as True|Unknown.
// OSMO's listener refuses a rule for Ready unless that is the very word True.
func SpellOut(patterns map[string]string) (map[string]string, error) {
	spelled := map[string]string{}
	for conditionType, status := range patterns {
		_, matched, err := compileStatus(status)
		if err != nil {
			return nil, err
		}
		spelled[conditionType] = strings.Join(matched, "|")
	}
	return spelled, nil
}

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
