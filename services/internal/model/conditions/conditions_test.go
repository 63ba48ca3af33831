package conditions

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

func TestAccepts(t *testing.T) {
	rules, err := Compile(map[string]string{"nvidia.com/": "False", "nvidia.com/ecc": "Unknown|False"})
	if err != nil {
		t.Fatal(err)
	}
	for condition, want := range map[string]bool{
		"Ready=True":             true,
		"Ready=Unknown":          false,
		"DiskPressure=True":      true,
		"x-nvidia.com/xid=True":  true,
		"nvidia.com/xid=False":   true,
		"nvidia.com/xid=Unknown": false,
		"nvidia.com/ecc=Unknown": true,
		"nvidia.com/ecc=True":    false,
	} {
		conditionType, status, _ := strings.Cut(condition, "=")
		if got := rules.Accepts(conditionType, status); got != want {
			t.Errorf("%s: got %v", condition, got)
		}
	}
}

func TestSpellOutListsTheStatusesThatMatch(t *testing.T) {
	got, err := SpellOut(map[string]string{"Ready": "^(True)$", "A": "F.*|U.*", "B": "(?i)false", "C": ".*"})
	if want := (map[string]string{"Ready": "True", "A": "False|Unknown", "B": "False", "C": "True|False|Unknown"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestCompileRefusesRulesThatCannotWork(t *testing.T) {
	tooLong := strings.Repeat("x", MaxPatternBytes+1) + "=True"
	for _, rule := range []string{"(=True", "a)(b=True", "A=true", "=True", "A=", "Ready=True|False", ".*=False", tooLong} {
		conditionType, status, _ := strings.Cut(rule, "=")
		if _, err := Compile(map[string]string{conditionType: status}); err == nil {
			t.Errorf("%q was accepted", rule)
		}
	}
	many := map[string]string{}
	for i := range MaxRules + 1 {
		many[fmt.Sprint("C", i)] = "False"
		if _, err := Compile(many); (err == nil) != (len(many) <= MaxRules) {
			t.Errorf("%d rules: %v", len(many), err)
		}
	}
}
