// Package manifest reads the YAML files that `muster apply` takes. Each document has a kind, and
// otherwise the fields of that kind's protobuf message.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/pool"
)

// MaxBytes is the largest file.
const MaxBytes = 4 << 20

// maxValues stops a small file from growing without end through its aliases.
const maxValues = 1 << 20

// An Object is one document's content.
type Object interface {
	proto.Message
	GetName() string
}

type kind struct {
	empty func() Object
	// check's error has a method Field if it is about one.
	check func(Object) error
}

var kinds = map[string]kind{
	"Pool": {func() Object { return &musterv1.Pool{} }, func(o Object) error { return pool.Check(o.(*musterv1.Pool)) }},
}

// A Set collects the objects of any number of files.
type Set struct {
	Objects []Object
	// places holds where each kind and name was defined.
	places map[string]string
}

// Read adds a file's documents. Its errors start with the file's name and the line.
func (s *Set) Read(file string, in io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(in, MaxBytes+1))
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if len(text) > MaxBytes {
		return fmt.Errorf("%s: a file may have at most %d MiB", file, MaxBytes>>20)
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), text); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	source := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	d := decoder{file: file, source: strings.Split(source, "\n")}
	for documents := yaml.NewDecoder(strings.NewReader(source)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			problem := strings.TrimPrefix(err.Error(), "yaml: ")
			if strings.ContainsAny(source, "\t\u00a0") {
				problem += "; the file has tabs or non-breaking spaces, which YAML does not take for spaces"
			}
			return fmt.Errorf("%s: not valid YAML: %s", file, problem)
		}
		if root := document.Content[0]; !isNull(root) {
			if err := s.add(&d, root); err != nil {
				return err
			}
		}
	}
}

func (s *Set) add(d *decoder, root *yaml.Node) error {
	known := strings.Join(slices.Sorted(maps.Keys(kinds)), ", ")
	fields, err := d.entries(root, "the document")
	if err != nil {
		return err
	}
	at := slices.IndexFunc(fields, func(e entry) bool { return e.key.Value == "kind" })
	if at < 0 {
		return d.errorAt(root.Line, "kind: is required, and one of: %s", known)
	}
	name := fields[at].value.Value
	k, ok := kinds[name]
	if !ok {
		return d.errorAt(fields[at].key.Line, "kind: %.64q is not one of: %s", name, known)
	}
	object := k.empty()
	d.lines = map[string]int{"": root.Line}
	if err := d.message(slices.Delete(fields, at, at+1), "", object.ProtoReflect()); err != nil {
		return err
	}
	if err := k.check(object); err != nil {
		return d.errorAt(d.lineOf(err), "%w", err)
	}
	id := name + " " + object.GetName()
	if first, twice := s.places[id]; twice {
		return d.errorAt(d.lines["name"], "name: %s is already defined at %s", id, first)
	}
	if s.places == nil {
		s.places = map[string]string{}
	}
	s.places[id] = fmt.Sprintf("%s:%d", d.file, d.lines["name"])
	s.Objects = append(s.Objects, object)
	return nil
}

type decoder struct {
	file   string
	source []string
	values int
	// lines holds the line of each field of the current document, by path.
	lines map[string]int
}

func (d *decoder) errorAt(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", d.file, line, fmt.Errorf(format, args...))
}

// lineOf finds the field that an error is about or, if that was left out, what should have held it.
func (d *decoder) lineOf(err error) int {
	var path string
	if about, ok := errors.AsType[interface {
		error
		Field() string
	}](err); ok {
		path = about.Field()
	}
	for d.lines[path] == 0 {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return d.lines[path]
}

type entry struct{ key, value *yaml.Node }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// isTagged looks at the source too, as the parser keeps no trace of a lone !.
func (d *decoder) isTagged(n *yaml.Node) bool {
	if n.Style&yaml.TaggedStyle != 0 {
		return true
	}
	column := 0
	for _, r := range d.source[min(n.Line, len(d.source))-1] {
		if column++; column == n.Column {
			return r == '!'
		}
	}
	return false
}

func (d *decoder) entries(n *yaml.Node, path string) ([]entry, error) {
	if n.Kind != yaml.MappingNode {
		return nil, d.errorAt(n.Line, "%s: must be a mapping, with lines such as `name: value`", path)
	}
	var entries []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := resolve(pair[0])
		if first, twice := seen[key.Value]; twice {
			return nil, d.errorAt(key.Line, "%.64q is already set at line %d; is a --- missing between two documents?", key.Value, first)
		}
		seen[key.Value] = key.Line
		entries = append(entries, entry{key, resolve(pair[1])})
	}
	return entries, nil
}

func (d *decoder) message(entries []entry, prefix string, m protoreflect.Message) error {
	fields := m.Descriptor().Fields()
	for _, e := range entries {
		path := prefix + e.key.Value
		field := fields.ByName(protoreflect.Name(e.key.Value))
		if field == nil {
			names := make([]string, fields.Len())
			for i := range names {
				names[i] = string(fields.Get(i).Name())
			}
			return d.errorAt(e.key.Line, "unknown field %.100q; a %s has: %s", path, m.Descriptor().Name(), strings.Join(names, ", "))
		}
		d.lines[path] = e.key.Line
		if err := d.field(e.value, path, m, field); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) field(n *yaml.Node, path string, m protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case field.Name() == "selector" && d.isTagged(n):
		// YAML takes the ! for a tag, so !spot would select every node, and ! spot the very wrong ones.
		return d.errorAt(n.Line, "%s: text that starts with ! must be in quotes", path)
	case isNull(n):
		return nil
	case !field.IsList():
		value, err := d.value(n, path, field, m.NewField(field))
		if err == nil {
			m.Set(field, value)
		}
		return err
	case n.Kind != yaml.SequenceNode:
		return d.errorAt(n.Line, "%s: must be a list, with a dash before each item", path)
	}
	list := m.Mutable(field).List()
	for i, item := range n.Content {
		itemPath := fmt.Sprintf("%s[%d]", path, i)
		d.lines[itemPath] = item.Line
		value, err := d.value(resolve(item), itemPath, field, list.NewElement())
		if err != nil {
			return err
		}
		list.Append(value)
	}
	return nil
}

// value reads a message into empty, or text. Text is taken as written, so 1.10 and no stay themselves.
func (d *decoder) value(n *yaml.Node, path string, field protoreflect.FieldDescriptor, empty protoreflect.Value) (protoreflect.Value, error) {
	if d.values += 1 + len(n.Content); d.values > maxValues {
		return empty, d.errorAt(n.Line, "the file's aliases make more than %d values", maxValues)
	}
	switch {
	case field.Message() != nil:
		entries, err := d.entries(n, path)
		if err != nil {
			return empty, err
		}
		return empty, d.message(entries, path+".", empty.Message())
	case field.Name() == "selector" && n.Kind == yaml.MappingNode:
		text, err := d.labelSelector(n, path)
		return protoreflect.ValueOfString(text), err
	case n.Kind != yaml.ScalarNode:
		return empty, d.errorAt(n.Line, "%s: must be text, not a list or a mapping", path)
	}
	return protoreflect.ValueOfString(strings.TrimSpace(n.Value)), nil
}

// labelSelector reads labels and their values, as in a pod's nodeSelector.
func (d *decoder) labelSelector(n *yaml.Node, path string) (string, error) {
	entries, err := d.entries(n, path)
	if err != nil {
		return "", err
	}
	terms := make([]string, len(entries))
	for i, e := range entries {
		terms[i] = e.key.Value + "=" + e.value.Value
		if e.value.Kind != yaml.ScalarNode || strings.ContainsAny(e.key.Value+e.value.Value, ",=!") {
			return "", d.errorAt(e.key.Line, "%s: %.100q must be a label with one value; for more, write the selector as text, such as `a=b,c in (d,e)`", path, e.key.Value)
		}
	}
	slices.Sort(terms)
	return strings.Join(terms, ","), nil
}
