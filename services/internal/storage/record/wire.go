package record

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Replacement stands in for what PostgreSQL cannot store as text: NUL and invalid UTF-8.
const Replacement = "\ufffd"

// Depth says how much of a message the reader needs.
type Depth int

// Building the map of a node's labels is most of the cost of decoding it.
const (
	// WithoutMaps may leave maps empty.
	WithoutMaps Depth = iota
	// LabelsEncoded may leave a reported node's labels among its unknown fields, for LabelsOf to read.
	LabelsEncoded
	// Whole decodes everything.
	Whole
)

// Decode reads protobuf. Unlike proto.Unmarshal it does not refuse a message for a bad byte in
// its text, and it returns only text that PostgreSQL can store.
//
// It builds maps of strings itself, ten times faster than the library does by reflection.
func Decode(wire []byte, m proto.Message, depth Depth) error {
	d := decoders.Get().(*decoder)
	defer d.release()
	d.depth, d.ownMaps = depth, true
	err := d.clean(wire, planOf(m))
	if errors.Is(err, errMerged) {
		d.cleaned, d.entries, d.ownMaps = d.cleaned[:0], d.entries[:0], false
		err = d.clean(wire, planOf(m))
	}
	if err == nil {
		err = proto.Unmarshal(d.cleaned, m)
	}
	if err != nil {
		return fmt.Errorf("not a %s in protobuf: %w", m.ProtoReflect().Descriptor().Name(), err)
	}
	d.fillMaps(m.ProtoReflect())
	return nil
}

// errMerged is for a message that comes in several pieces, which the library knows how to merge.
var errMerged = errors.New("a message is repeated")

type decoder struct {
	depth   Depth
	ownMaps bool
	// cleaned is what the library is given: known fields, less the maps that are set aside as entries.
	cleaned []byte
	entries []entry
	// text holds the entries' keys and values.
	text    []byte
	entered []*plan
}

type entry struct {
	holder          *plan
	field           protowire.Number
	start, mid, end int
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

func (d *decoder) release() {
	const worthKeeping = 64 << 10
	if cap(d.cleaned)+cap(d.text) <= worthKeeping {
		*d = decoder{cleaned: d.cleaned[:0], entries: d.entries[:0], text: d.text[:0], entered: d.entered[:0]}
		decoders.Put(d)
	}
}

// A wireField locates the first field of some bytes. Its value is wire[start:end], if it has a length.
type wireField struct {
	number              protowire.Number
	sized               bool
	tagSize, start, end int
}

func readField(wire []byte) (wireField, error) {
	// Most fields are short text with a low number.
	if len(wire) >= 2 && wire[0]&0x87 == byte(protowire.BytesType) && wire[0] >= 8 && wire[1] < 0x80 && int(wire[1])+2 <= len(wire) {
		return wireField{protowire.Number(wire[0] >> 3), true, 1, 2, 2 + int(wire[1])}, nil
	}
	number, kind, tagSize := protowire.ConsumeTag(wire)
	if tagSize < 0 {
		return wireField{}, protowire.ParseError(tagSize)
	}
	size := protowire.ConsumeFieldValue(number, kind, wire[tagSize:])
	if size < 0 {
		return wireField{}, protowire.ParseError(size)
	}
	_, lengthSize := protowire.ConsumeVarint(wire[tagSize:])
	return wireField{number, kind == protowire.BytesType, tagSize, tagSize + lengthSize, tagSize + size}, nil
}

func (d *decoder) clean(wire []byte, p *plan) error {
	for len(wire) > 0 {
		f, err := readField(wire)
		if err == nil && int(f.number) < len(p.fields) {
			switch field := &p.fields[f.number]; {
			case !field.known, field.isMap && d.depth == WithoutMaps:
			case f.sized && field.goField != nil && d.ownMaps:
				err = d.setAside(wire[f.start:f.end], p, f.number)
			case f.sized && field.message != nil:
				err = d.cleanNested(wire[:f.tagSize], wire[f.start:f.end], field.message)
			case f.sized && field.text:
				d.cleaned = protowire.AppendBytes(append(d.cleaned, wire[:f.tagSize]...), cleanBytes(wire[f.start:f.end]))
			default:
				d.cleaned = append(d.cleaned, wire[:f.end]...)
			}
		}
		if err != nil {
			return err
		}
		wire = wire[f.end:]
	}
	return nil
}

func (d *decoder) cleanNested(tag, wire []byte, p *plan) error {
	if d.ownMaps && p.within.ContainingOneof() != nil {
		if slices.Contains(d.entered, p) {
			return errMerged
		}
		d.entered = append(d.entered, p)
	}
	d.cleaned = append(d.cleaned, tag...)
	start := len(d.cleaned)
	err := d.clean(wire, p)
	var length [10]byte
	d.cleaned = slices.Insert(d.cleaned, start, protowire.AppendVarint(length[:0], uint64(len(d.cleaned)-start))...)
	return err
}

func (d *decoder) setAside(wire []byte, holder *plan, field protowire.Number) error {
	var key, value []byte
	for len(wire) > 0 {
		f, err := readField(wire)
		switch {
		case err != nil:
			return err
		case f.sized && f.number == 1:
			key = wire[f.start:f.end]
		case f.sized && f.number == 2:
			value = wire[f.start:f.end]
		}
		wire = wire[f.end:]
	}
	e := entry{holder: holder, field: field, start: len(d.text)}
	d.text = append(d.text, cleanBytes(key)...)
	e.mid = len(d.text)
	d.text = append(d.text, cleanBytes(value)...)
	e.end = len(d.text)
	d.entries = append(d.entries, e)
	return nil
}

func (d *decoder) fillMaps(outermost protoreflect.Message) {
	for rest := d.entries; len(rest) > 0; {
		first, count := rest[0], 1
		for count < len(rest) && rest[count].holder == first.holder && rest[count].field == first.field {
			count++
		}
		switch holder := first.holder.find(outermost); {
		case holder == nil:
		case d.depth == LabelsEncoded && first.holder.fields[first.field].labels:
			holder.SetUnknown(d.encode(holder.GetUnknown(), rest[:count]))
		default:
			d.build(reflect.ValueOf(holder.Interface()).Elem().FieldByIndex(first.holder.fields[first.field].goField), rest[:count])
		}
		rest = rest[count:]
	}
}

func (d *decoder) build(field reflect.Value, entries []entry) {
	into := field.Addr().Interface().(*map[string]string)
	if *into == nil {
		*into = make(map[string]string, len(entries))
	}
	base := entries[0].start
	text := string(d.text[base:entries[len(entries)-1].end])
	for _, e := range entries {
		(*into)[text[e.start-base:e.mid-base]] = text[e.mid-base : e.end-base]
	}
}

func (d *decoder) encode(to []byte, entries []entry) []byte {
	const framing = 8
	to = slices.Grow(to, entries[len(entries)-1].end-entries[0].start+framing*len(entries))
	for _, e := range entries {
		to = appendEntry(to, e.field, d.text[e.start:e.mid], d.text[e.mid:e.end])
	}
	return to
}

func appendEntry[Text string | []byte](to []byte, field protowire.Number, key, value Text) []byte {
	const keyTag, valueTag = 1<<3 | byte(protowire.BytesType), 2<<3 | byte(protowire.BytesType)
	size := 2 + protowire.SizeBytes(len(key)) + protowire.SizeBytes(len(value))
	to = protowire.AppendVarint(protowire.AppendTag(to, field, protowire.BytesType), uint64(size))
	to = append(protowire.AppendVarint(append(to, keyTag), uint64(len(key))), key...)
	return append(protowire.AppendVarint(append(to, valueTag), uint64(len(value))), value...)
}

func cleanBytes(text []byte) []byte {
	if bytes.IndexByte(text, 0) < 0 && utf8.Valid(text) {
		return text
	}
	return []byte(CleanText(string(text)))
}

// CleanText replaces what PostgreSQL cannot store.
func CleanText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, Replacement), "\x00", Replacement)
}

// Shorten cuts text to at most limit bytes, ending in an ellipsis if anything was cut.
func Shorten(text string, limit int) string {
	const ellipsis = "…"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
