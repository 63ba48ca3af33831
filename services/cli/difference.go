package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
)

// printChange says what became of an object, or in a dry run how it would differ.
func printChange(out io.Writer, what, action string, dryRun bool, before, after []string) {
	if !dryRun || action == "unchanged" {
		fmt.Fprintln(out, command.Printable(what+" "+action))
		return
	}
	fmt.Fprintln(out, command.Printable(what+" would be "+action))
	only := func(sign string, facts, others []string) {
		for _, fact := range facts {
			if !slices.Contains(others, fact) {
				fmt.Fprintln(out, " ", sign, command.Printable(fact))
			}
		}
	}
	only("-", before, after)
	only("+", after, before)
}

// factsOf writes a message as lines that each stand alone, so that two can be compared as sets.
// An item of a list goes by its name, if it has one.
func factsOf(m proto.Message) (facts []string) {
	var (
		whole any
		add   func(path string, value any)
	)
	add = func(path string, value any) {
		object, isObject := value.(map[string]any)
		list, _ := value.([]any)
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if key != "name" || (path != "" && !strings.HasSuffix(path, "]")) {
				add(path+"."+key, object[key])
			}
		}
		named := func(item any) (name any) {
			if object, ok := item.(map[string]any); ok {
				name = object["name"]
			}
			return name
		}
		switch {
		case isObject:
		case len(list) > 0 && named(list[0]) != nil:
			for _, item := range list {
				add(fmt.Sprintf("%s[%v]", path, named(item)), item)
			}
		default:
			var text strings.Builder
			encoder := json.NewEncoder(&text)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(value) // It came from JSON.
			facts = append(facts, strings.TrimPrefix(path, ".")+": "+strings.TrimSpace(text.String()))
		}
	}
	if encoded, err := (protojson.MarshalOptions{UseProtoNames: true}).Marshal(m); err == nil && json.Unmarshal(encoded, &whole) == nil {
		add("", whole)
	}
	return facts
}

// poolFacts is factsOf in the words of `muster pools`.
func poolFacts(p *musterv1.Pool) (facts []string) {
	add := func(name, value string) {
		if value != "" {
			facts = append(facts, name+": "+value)
		}
	}
	add("description", p.GetDescription())
	for _, backend := range p.GetBackends() {
		add("backend", backend)
	}
	add("selector", p.GetSelector())
	for _, t := range p.GetTolerations() {
		add("toleration", tolerationText(t))
	}
	for _, platform := range p.GetPlatforms() {
		add("platform", platform.GetName())
		add("platform "+platform.GetName()+" selector", platform.GetSelector())
		for _, t := range platform.GetTolerations() {
			add("platform "+platform.GetName()+" toleration", tolerationText(t))
		}
	}
	return facts
}
