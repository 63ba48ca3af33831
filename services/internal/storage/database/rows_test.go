package database_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
)

type thing struct {
	Name    string
	Note    *string
	Seen    time.Time
	Count   int64
	ID      database.UUID
	Tags    []string
	Details []byte
}

func thingColumns(x *thing) database.Columns {
	return database.Columns{
		"name":          &x.Name,
		"note":          &x.Note,
		"seen_at":       database.TimeInto(&x.Seen),
		"count":         &x.Count,
		"id":            &x.ID,
		"tags":          &x.Tags,
		"details::text": &x.Details,
	}
}

// thingRows names the columns in another order than the table has them.
func thingRows(things ...*thing) *database.Rows {
	return database.RowsOf(things, func(row *database.Row, x *thing) {
		row.JSONB("details", x.Details)
		row.Texts("tags", x.Tags)
		row.UUID("id", x.ID)
		row.BigInt("count", x.Count)
		row.Time("seen_at", x.Seen)
		row.NullText("note", x.Note)
		row.Text("name", x.Name)
	})
}

func withThings(t *testing.T, things ...*thing) *database.DB {
	db := open(t)
	_, err := db.Exec(t.Context(), `
		CREATE TABLE public.things (name text PRIMARY KEY, note text, seen_at timestamptz, count bigint, id uuid, tags text[], details jsonb)`)
	ownertest.Must(t, err)
	ownertest.Must(t, thingRows(things...).Exec(t.Context(), db, `INSERT INTO public.things {values}`))
	return db
}

func allThings(t *testing.T, db *database.DB) []*thing {
	things, err := database.All(t.Context(), db, thingColumns, `SELECT {columns} FROM public.things ORDER BY count`)
	ownertest.Must(t, err)
	return things
}

func TestRowsArriveAsTheyWereSent(t *testing.T) {
	sent := []*thing{
		{Name: "", Tags: []string{}},
		{
			Name: "@name {rows} $1 '", Note: new(""), Seen: time.Date(9999, 12, 31, 23, 59, 59, 999_999_000, time.UTC), Count: 1 << 62,
			ID: database.UUID{0: 1, 15: 255}, Tags: []string{"", "NULL", `é,"\}`}, Details: []byte(`{"a": "b"}`),
		},
	}
	ownertest.Expect(t, "the rows", sent, allThings(t, withThings(t, sent...)))
}

func TestAnUpsertLeavesTheExceptedColumns(t *testing.T) {
	db := withThings(t, &thing{Name: "a", Note: new("first"), Count: 1})
	var batch pgx.Batch
	thingRows(&thing{Name: "a", Note: new("second"), Count: 2}).Queue(&batch, `
		INSERT INTO public.things {values} ON CONFLICT (name) DO UPDATE SET {update except name, note}`)
	ownertest.Must(t, db.SendBatch(t.Context(), &batch).Close())
	ownertest.Expect(t, "the rows", []*thing{{Name: "a", Note: new("first"), Count: 2, Tags: []string{}}}, allThings(t, db))
}

func TestRowsCanBeJoined(t *testing.T) {
	db := withThings(t, &thing{Name: "a", Count: 1}, &thing{Name: "b", Count: 2}, &thing{Name: "c", Count: 3})
	countsOf := func(names ...string) []int {
		keys := database.RowsOf(names, func(row *database.Row, name string) {
			row.Index("place")
			row.Text("name", name)
		})
		var place, count int
		counts := make([]int, len(names))
		ownertest.Must(t, database.ForEach(t.Context(), db, database.Columns{"place": &place, "count": &count},
			`SELECT {columns} FROM {rows} k JOIN public.things USING (name) WHERE count >= @least`, keys.With(database.Args{"least": 2}),
			func() error {
				counts[place] = count
				return nil
			}))
		return counts
	}
	ownertest.Expect(t, "the counts", []int{3, 0, 0, 2}, countsOf("c", "missing", "a", "b"))
	ownertest.Expect(t, "the counts of no names", []int{}, countsOf())
}

func TestRowsWithDifferentColumnsAreRefused(t *testing.T) {
	for name, second := range map[string][]string{"fewer": {"a"}, "more": {"a", "b", "c"}, "swapped": {"b", "a"}} {
		t.Run(name, func(t *testing.T) {
			defer func() { ownertest.Expect(t, "whether it panicked", true, recover() != nil) }()
			database.RowsOf([][]string{{"a", "b"}, second}, func(row *database.Row, columns []string) {
				for _, column := range columns {
					row.Text(column, "")
				}
			})
		})
	}
}
