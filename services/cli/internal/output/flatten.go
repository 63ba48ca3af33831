package output

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Flatten writes a message as lines that each stand alone, such as `components[web].replicas: 3`, so
// that two messages can be compared as sets of lines. The message's own name is left out.
func Flatten(m proto.Message) []string {
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return nil
	}
	var value any
	if err := json.Unmarshal(encoded, &value); err != nil {
		return nil
	}
	return flatten("", value)
}

func flatten(path string, value any) (lines []string) {
	if object, ok := value.(map[string]any); ok {
		nameIsKnown := path == "" || strings.HasSuffix(path, "]")
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if key != "name" || !nameIsKnown {
				lines = append(lines, flatten(path+"."+key, object[key])...)
			}
		}
		return lines
	}
	// Items go by their names if they have any, so that a new order is no difference.
	if list, _ := value.([]any); len(list) > 0 && nameOf(list[0]) != nil {
		for _, item := range list {
			lines = append(lines, flatten(fmt.Sprintf("%s[%v]", path, nameOf(item)), item)...)
		}
		return lines
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It came from JSON.
	return []string{strings.TrimPrefix(path, ".") + ": " + strings.TrimSpace(text.String())}
}

func nameOf(item any) any {
	object, _ := item.(map[string]any)
	return object["name"]
}
