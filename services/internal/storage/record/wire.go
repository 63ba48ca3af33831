package record

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/muster/services/internal/base/safetext"
)

// Decode reads protobuf. Unlike proto.Unmarshal it does not refuse a message for a bad byte in
// its text, and it returns only text that PostgreSQL can store.
//
// It builds maps of strings itself, ten times faster than the library does by reflection. FuzzDecode
// checks that the two agree.
func Decode(wire []byte, m proto.Message) error { return decode(wire, m, withMaps) }

// depth says how much of a message is decoded. Building the map of a node's labels is most of the cost.
type depth int

const (
	withMaps depth = iota
	// withoutMaps leaves every map empty, so such a message must never leave this package.
	withoutMaps
)

func decode(wire []byte, m proto.Message, depth depth) error {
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
	depth   depth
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
			case !field.known, field.isMap && d.depth == withoutMaps:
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
		if holder := first.holder.find(outermost); holder != nil {
			goField := first.holder.fields[first.field].goField
			d.build(reflect.ValueOf(holder.Interface()).Elem().FieldByIndex(goField), rest[:count])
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

func cleanBytes(text []byte) []byte {
	if bytes.IndexByte(text, 0) < 0 && utf8.Valid(text) {
		return text
	}
	return []byte(safetext.Clean(string(text)))
}
