package appspec_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/fielderr"
)

// valid stands in for the path of a definition that has no error.
const valid = "(valid)"

// cases lists definitions in protobuf's text format, by the field that their error must name.
type cases map[string][]string

// expectPaths puts each case's text into the format, and checks the result. The cases' paths are below prefix.
func expectPaths[M proto.Message](t *testing.T, check func(M) error, format, prefix string, all cases) {
	t.Helper()
	for want, texts := range all {
		if want != valid {
			want = prefix + want
		}
		for _, text := range texts {
			var zero M
			m := zero.ProtoReflect().Type().New().Interface().(M)
			if err := prototext.Unmarshal(fmt.Appendf(nil, format, text), m); err != nil {
				t.Fatalf("%.100s: %v", text, err)
			}
			got := valid
			if err := check(m); err != nil {
				got = err.Error()
				if field, ok := errors.AsType[*fielderr.Error](err); ok {
					got = field.Path
				}
			}
			if got != want {
				t.Errorf("%.100s gave %s; want %s", text, got, want)
			}
		}
	}
}

func xs(count int) string { return "'" + strings.Repeat("x", count) + "'" }

func repeated(count int, item func(int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, " ")
}

func component(i int) string {
	return fmt.Sprintf(" components {name: 'c%d' run {command: 'true'} placement {count: 1}}", i)
}

func TestAnApplicationsErrorNamesItsField(t *testing.T) {
	large := func(bytes int) string {
		return "name: 'a' components {name: 'c' placement {count: 1} run {command: " + xs(bytes) + "}}"
	}
	expectPaths(t, appspec.Check, "%s", "", cases{
		valid:                {"name: " + xs(63) + repeated(100, component), large(1023 << 10)},
		"name":               {component(0), "name: " + xs(64) + component(0)},
		"description":        {"name: 'a' description: " + xs(1025) + component(0)},
		"queue":              {"name: 'a' queue: 'a b'" + component(0)},
		"components":         {"name: 'a'", "name: 'a'" + repeated(101, component), large(1 << 20)},
		"components[0].name": {"name: 'a' components {run {command: 'true'} placement {count: 1}}"},
		"components[1].name": {"name: 'a'" + component(0) + component(0)},
		"components[0].run":  {"name: 'a' components {name: 'c' placement {count: 1}}"},
	})
	const inComponent = "name: 'a' components {name: 'c' run {command: 'true'} placement {count: 1} %s}"
	expectPaths(t, appspec.Check, inComponent, "components[0].", cases{
		valid:                      {"rollout {batch: 1 ready_after {seconds: 1} deadline {seconds: 1}}"},
		"resources.nvidia.com/gpu": {"resources {key: 'nvidia.com/gpu' value: '1.5'}"},
		"rollout.batch":            {"rollout {batch: -1}"},
		"rollout.ready_after":      {"rollout {ready_after {}}"},
		"rollout.deadline":         {"rollout {deadline {seconds: -1}}"},
	})
}

func TestAPlacementsErrorNamesItsField(t *testing.T) {
	const inPlacement = "name: 'a' components {name: 'c' run {command: 'true'} placement {%s}}"
	expectPaths(t, appspec.Check, inPlacement, "components[0].placement", cases{
		valid: {
			"count: 0", "count: 100000", "nodes: ['b/1', 'b/2'] pool: 'p'",
			"every_node: true except: 'b/1' backend: 'b' selector: 'a=b' facts: 'c>1'",
		},
		"":                    {"", "count: 0 every_node: true", "count: 1 nodes: 'b/1'"},
		".count":              {"count: -1", "count: 100001"},
		".except":             {"count: 1 except: 'b/1'"},
		".except[0]":          {"every_node: true except: 'b/'"},
		".nodes":              {"nodes: 'b/1' backend: 'b'", "nodes: 'b/1' selector: 'a=b'", "nodes: 'b/1' facts: 'a=b'"},
		".nodes[1]":           {"nodes: ['b/1', 'n']", "nodes: ['b/1', 'b/1']", "nodes: ['b/1', 'b/1/2']"},
		".backend":            {"count: 1 backend: 'a/b'"},
		".pool":               {"count: 1 pool: " + xs(64)},
		".selector":           {"count: 1 selector: 'a in'"},
		".facts":              {"count: 1 facts: 'a in'"},
		".tolerations[0].key": {"count: 1 tolerations {}"},
	})
}

func TestAPlansErrorNamesItsField(t *testing.T) {
	deploy := func(i int) string { return fmt.Sprintf(" actions {do: 'deploy' component: 'c' to: 'b/%d'}", i) }
	const head = "name: 'p' application: 'a' version: 1"
	expectPaths(t, appspec.CheckPlan, "%s", "", cases{
		valid:         {head + repeated(1000, deploy), head + deploy(1) + " actions {do: 'remove' component: 'd' from: 'b/1'}"},
		"name":        {"application: 'a' version: 1" + deploy(1)},
		"application": {"name: 'p' version: 1" + deploy(1)},
		"version":     {"name: 'p' application: 'a'" + deploy(1)},
		"actions":     {head, head + repeated(1001, deploy)},
		"actions[1]":  {head + deploy(1) + " actions {do: 'remove' component: 'c' from: 'b/1'}"},
	})
	expectPaths(t, appspec.CheckPlan, head+" actions {%s}", "actions[0]", cases{
		valid: {
			"do: 'move' component: 'c' from: 'b/1' to: 'b/2'",
			"do: 'change_spec' component: 'c' run {image: 'i'}",
			"do: 'change_spec' component: 'c' resources {key: 'cpu' value: '1'}",
		},
		"": {
			"do: 'deploy' component: 'c'",
			"do: 'deploy' component: 'c' to: 'b/1' run {image: 'i'}",
			"do: 'move' component: 'c' to: 'b/1'",
			"do: 'move' component: 'c' from: 'b/1' to: 'b/1'",
			"do: 'remove' component: 'c' from: 'b/1' to: 'b/2'",
			"do: 'change_spec' component: 'c'",
		},
		".do":            {"do: 'restart' component: 'c'"},
		".component":     {"do: 'deploy' to: 'b/1'"},
		".from":          {"do: 'remove' component: 'c' from: 'n'"},
		".to":            {"do: 'deploy' component: 'c' to: '/n'"},
		".run":           {"do: 'change_spec' component: 'c' run {}"},
		".resources.cpu": {"do: 'change_spec' component: 'c' resources {key: 'cpu' value: 'x'}"},
	})
}

func TestADescriptionsErrorNamesItsField(t *testing.T) {
	fact := func(value string) string { return "name: 'b' facts {fields {key: 'k' value {" + value + "}}}" }
	expectPaths(t, appspec.CheckDescription, "%s", "", cases{
		valid:   {"name: 'b'", "name: 'b/n'", fact("string_value: " + xs(63<<10))},
		"name":  {"", "name: 'b/'", "name: 'b/n/m'"},
		"facts": {fact("string_value: " + xs(64<<10)), fact("number_value: nan")},
	})
}
