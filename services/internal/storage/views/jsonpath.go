package views

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	musterv1 "example.com/muster/proto/muster/v1"
)

// This file turns selectors and tolerations into SQL/JSON paths, so that PostgreSQL matches nodes as
// Kubernetes would. Its test compares the two.

// SelectorPath is a predicate for the operator @@. It is true if the labels at root are selected.
func SelectorPath(root string, selector labels.Selector) string {
	requirements, _ := selector.Requirements()
	terms := []string{"1 == 1"}
	for _, r := range requirements {
		label := root + "." + quote(r.Key())
		values := r.ValuesUnsorted()
		var equal []string
		for _, v := range values {
			equal = append(equal, label+" == "+quote(v))
		}
		var term string
		switch r.Operator() {
		case selection.In, selection.Equals, selection.DoubleEquals:
			term = strings.Join(equal, " || ")
		case selection.NotIn, selection.NotEquals:
			term = "!(" + strings.Join(equal, " || ") + ")"
		case selection.Exists:
			term = "exists(" + label + ")"
		case selection.DoesNotExist:
			term = "!exists(" + label + ")"
		case selection.GreaterThan:
			term = compare(label, ">", values[0])
		case selection.LessThan:
			term = compare(label, "<", values[0])
		}
		terms = append(terms, "("+term+")")
	}
	return strings.Join(terms, " && ")
}

func compare(label, operator, number string) string {
	bound, _ := strconv.ParseInt(number, 10, 64) // The parser has checked it.
	return fmt.Sprintf(`exists(%s ? (@ like_regex "^[+-]?[0-9]+$" && @.double() %s %d))`, label, operator, bound)
}

// UntoleratedPath is a path for the operator @?. It finds the taints in the list at root that keep
// away a pod with these tolerations.
func UntoleratedPath(root string, tolerations []*musterv1.Toleration) string {
	// PreferNoSchedule is only a preference.
	terms := []string{`(@.effect == "NoSchedule" || @.effect == "NoExecute")`}
	for _, t := range tolerations {
		matches := []string{"1 == 1"}
		if t.GetKey() != "" {
			matches = append(matches, "@.key == "+quote(t.GetKey()))
		}
		if t.GetEffect() != "" {
			matches = append(matches, "@.effect == "+quote(t.GetEffect()))
		}
		switch {
		case t.GetOperator() == "Exists":
		case t.GetValue() == "":
			matches = append(matches, `!(@.value != "")`) // An empty value may be left out.
		default:
			matches = append(matches, "@.value == "+quote(t.GetValue()))
		}
		terms = append(terms, "!("+strings.Join(matches, " && ")+")")
	}
	return root + "[*] ? (" + strings.Join(terms, " && ") + ")"
}

// ExcludingPath is UntoleratedPath without the taints by which Kubernetes marks a node's condition.
// A node that fails or is cordoned stays in its pools, which would otherwise never show a loss.
func ExcludingPath(root string, tolerations []*musterv1.Toleration) string {
	return UntoleratedPath(root, tolerations) + ` ? (!(@.key starts with "node.kubernetes.io/"))`
}

func quote(text string) string {
	encoded, _ := json.Marshal(text) // Strings always encode.
	return string(encoded)
}
