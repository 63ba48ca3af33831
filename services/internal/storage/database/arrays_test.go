package database_test

import (
	"math"
	"testing"
	"time"

	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
)

func TestArraysArriveAsTheyWereSent(t *testing.T) {
	db := open(t)
	times := []time.Time{
		time.Date(2026, 3, 4, 5, 6, 7, 8999, time.FixedZone("", 3600)), time.Date(2, 1, 1, 0, 0, 0, 1999, time.UTC),
		time.Date(9999, 12, 31, 23, 59, 59, 999_999_000, time.UTC),
	}
	for _, c := range []struct {
		kind    string
		sent    any
		literal string
	}{
		{"text", []string{"", "NULL", `é,"`}, `{"","NULL","é,\""}`},
		{"text", []string{}, `{}`},
		{"text", []*string{nil, new("a")}, `{NULL,a}`},
		{"bigint", []int64{math.MinInt64, -1, math.MaxInt64}, `{-9223372036854775808,-1,9223372036854775807}`},
		{"uuid", []database.UUID{{0: 1, 15: 255}}, `{01000000-0000-0000-0000-0000000000ff}`},
		{"timestamptz", times, `{2026-03-04T04:06:07.000008Z,0002-01-01T00:00:00.000001Z,9999-12-31T23:59:59.999999Z}`},
		{"timestamptz", []database.Time{{}, database.Time(times[0])}, `{NULL,2026-03-04T04:06:07.000008Z}`},
		{"text", [][]byte{nil, []byte(`[1]`), {}}, `{NULL,[1],""}`},
	} {
		var got, want string
		ownertest.Must(t, db.QueryRow(t.Context(), "SELECT $1::"+c.kind+"[]::text, $2::text::"+c.kind+"[]::text", c.sent, c.literal).Scan(&got, &want))
		ownertest.Expect(t, "an array of "+c.kind, want, got)
	}
	var isNull bool
	ownertest.Must(t, db.QueryRow(t.Context(), "SELECT $1::text[] IS NULL", []string(nil)).Scan(&isNull))
	ownertest.Expect(t, "whether a nil slice is NULL", true, isNull)
}
