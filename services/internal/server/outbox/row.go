package outbox

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/encoding/protowire"

	"example.com/muster/services/registry"
)

// rowBytes is where a row is closed. Packing records into rows spares PostgreSQL an insert, a delete
// and a vacuumed tuple for each, and compressing them spares it most of the log.
const rowBytes = 256 << 10

// A Record waits in the outbox.
type Record struct {
	Topic registry.Topic
	Key   string
	// Trace is a W3C trace parent, or empty.
	Trace string
	Value []byte
}

// A row is stored as an S2 block that holds each record's four fields, each after its length.
type row struct {
	count int
	plain *[]byte
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func newRow() *row { return &row{plain: buffers.Get().(*[]byte)} }

func (r *row) full() bool { return len(*r.plain) >= rowBytes }

func (r *row) add(rec Record) {
	for _, text := range []string{string(rec.Topic), rec.Key, rec.Trace} {
		*r.plain = protowire.AppendString(*r.plain, text)
	}
	*r.plain = protowire.AppendBytes(*r.plain, rec.Value)
	r.count++
}

// pack may be called once.
func (r *row) pack() []byte {
	// Left to itself, the library would allocate room for the worst case each time.
	room := buffers.Get().(*[]byte)
	defer buffers.Put(room)
	*room = slices.Grow(*room, s2.MaxEncodedLen(len(*r.plain)))
	packed := bytes.Clone(s2.Encode((*room)[:cap(*room)], *r.plain))
	*r.plain = (*r.plain)[:0]
	buffers.Put(r.plain)
	return packed
}

// Unpack reads the records column of a row.
func Unpack(packed []byte) (records []Record, err error) {
	plain, err := s2.Decode(nil, packed)
	if err != nil {
		return nil, fmt.Errorf("a row of the outbox is damaged: %w", err)
	}
	for len(plain) > 0 {
		var fields [4][]byte
		for i := range fields {
			var size int
			fields[i], size = protowire.ConsumeBytes(plain)
			if size < 0 {
				return nil, errors.New("a row of the outbox is cut short")
			}
			plain = plain[size:]
		}
		records = append(records, Record{registry.Topic(fields[0]), string(fields[1]), string(fields[2]), fields[3]})
	}
	return records, nil
}
