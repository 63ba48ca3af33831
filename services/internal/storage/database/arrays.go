package database

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Batches travel as arrays. pgx allocates for each element of one, which took a seventh of a
// consumer's CPU, so the commonest kinds are encoded here.
func useQuickArrays(types *pgtype.Map) {
	order := binary.BigEndian
	appendTime := func(to []byte, t time.Time) []byte {
		const year2000 = 946_684_800_000_000
		return order.AppendUint64(to, uint64(t.UnixMicro()-year2000))
	}
	quicken(types, "_text", nil, func(to []byte, text string) []byte { return append(to, text...) })
	quicken(types, "_int8", nil, func(to []byte, n int64) []byte { return order.AppendUint64(to, uint64(n)) })
	quicken(types, "_uuid", nil, func(to []byte, u UUID) []byte { return append(to, u[:]...) })
	quicken(types, "_timestamptz", nil, appendTime)
	quicken(types, "_timestamptz", func(t Time) bool { return time.Time(t).IsZero() }, func(to []byte, t Time) []byte { return appendTime(to, time.Time(t)) })
	// JSON travels as text, and is cast row by row. PostgreSQL would keep the garbage of parsing a
	// whole jsonb[] until the statement ended, and touching that much memory is slow.
	quicken(types, "_text", func(text []byte) bool { return text == nil }, func(to, text []byte) []byte { return append(to, text...) })
}

// quicken makes the named type take slices of E by appendValue. isNull may be nil.
func quicken[E any](types *pgtype.Map, name string, isNull func(E) bool, appendValue func([]byte, E) []byte) {
	array, _ := types.TypeForName(name)
	element, _ := types.TypeForName(name[1:])
	types.RegisterType(&pgtype.Type{Name: name, OID: array.OID, Codec: &quickArray[E]{array.Codec, element.OID, isNull, appendValue}})
}

type quickArray[E any] struct {
	pgtype.Codec
	elementOID  uint32
	isNull      func(E) bool
	appendValue func([]byte, E) []byte
}

func (a *quickArray[E]) PlanEncode(types *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	if _, ours := value.([]E); ours && format == pgtype.BinaryFormatCode {
		return a
	}
	return a.Codec.PlanEncode(types, oid, format, value)
}

// Encode writes the form that PostgreSQL's array_recv reads.
func (a *quickArray[E]) Encode(value any, to []byte) ([]byte, error) {
	const dimensions, mayHoldNulls, firstIndex, null = 1, 1, 1, 1<<32 - 1
	elements, order := value.([]E), binary.BigEndian
	if documents, ok := value.([][]byte); ok {
		// Growing by steps would copy them five times over.
		const framing = 32
		size := framing
		for _, d := range documents {
			size += framing + len(d)
		}
		to = slices.Grow(to, size)
	}
	for _, word := range []uint32{dimensions, mayHoldNulls, a.elementOID, uint32(len(elements)), firstIndex} {
		to = order.AppendUint32(to, word)
	}
	for _, e := range elements {
		to = order.AppendUint32(to, null)
		if start := len(to); a.isNull == nil || !a.isNull(e) {
			to = a.appendValue(to, e)
			order.PutUint32(to[start-4:], uint32(len(to)-start))
		}
	}
	return to, nil
}
