package benchmark

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/integration/internal/stack"
)

// measureCeilings upserts the rows that the benchmark has left, with every service frozen.
func (in installation) measureCeilings(b *testing.B) {
	for _, p := range in.Replicas(stack.All...) {
		p.Freeze(b)
		defer p.Thaw(b)
	}
	for range *runs {
		figures.add(nodeCeiling, in.ceiling(b, "nodestate.nodes"))
		figures.add(usageCeiling, in.ceiling(b, "usage.nodes"))
	}
}

// ceiling is the better of two ways to upsert a copy of a table over itself, on one connection.
func (in installation) ceiling(b *testing.B, table string) (perSecond float64) {
	ctx := b.Context()
	conn, err := pgx.Connect(ctx, in.postgresURL)
	must(b, err)
	defer conn.Close(ctx)
	exec := func(sql string, args ...any) {
		_, err := conn.Exec(ctx, sql, args...)
		must(b, err)
	}
	exec(`DROP TABLE IF EXISTS ceiling;
		CREATE TABLE ceiling (LIKE ` + table + `, PRIMARY KEY (backend, hostname)) WITH (fillfactor = 70, toast_tuple_target = 4000);
		INSERT INTO ceiling TABLE ` + table + `;
		CREATE TEMP TABLE staged (LIKE ceiling) ON COMMIT DELETE ROWS`)

	found, _ := conn.Query(ctx, `SELECT attname, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = 'ceiling'::regclass AND attnum > 0 ORDER BY attnum`)
	columns, err := pgx.CollectRows(found, pgx.RowToStructByPos[struct{ Name, Type string }])
	must(b, err)
	var names, selected, arrays, updates []string
	for i, c := range columns {
		names, arrays = append(names, c.Name), append(arrays, fmt.Sprintf("$%d::%s[]", i+1, c.Type))
		updates = append(updates, c.Name+" = excluded."+c.Name)
		selected = append(selected, c.Name+map[string]string{"jsonb": "::text"}[c.Type])
	}
	found, _ = conn.Query(ctx, "SELECT "+strings.Join(selected, ", ")+" FROM ceiling ORDER BY backend, hostname")
	rows, err := pgx.CollectRows(found, pgx.CollectableRow.Values)
	must(b, err)
	if len(rows) == 0 {
		b.Skip("the ceiling needs the rows of the node and usage benchmarks")
	}
	upsert := func(source string) string {
		return "INSERT INTO ceiling SELECT * FROM " + source + " ON CONFLICT (backend, hostname) DO UPDATE SET " + strings.Join(updates, ", ")
	}

	byUnnest := func(batch [][]any) {
		args := make([]any, len(columns))
		for i := range args {
			column := make([]any, len(batch))
			for j, row := range batch {
				column[j] = row[i]
			}
			args[i] = column
		}
		exec(upsert("unnest("+strings.Join(arrays, ", ")+")"), args...)
	}
	byCopy := func(batch [][]any) {
		exec("BEGIN")
		_, err := conn.CopyFrom(ctx, pgx.Identifier{"staged"}, names, pgx.CopyFromRows(batch))
		must(b, err)
		exec(upsert("staged") + "; COMMIT")
	}
	for size, write := range map[int]func([][]any){1000: byUnnest, 5000: byCopy} {
		began, written := time.Now(), 0
		for ; time.Since(began) < 1500*time.Millisecond; written += len(rows) {
			for batch := range slices.Chunk(rows, size) {
				write(batch)
			}
		}
		perSecond = max(perSecond, float64(written)/time.Since(began).Seconds())
	}
	return perSecond
}
