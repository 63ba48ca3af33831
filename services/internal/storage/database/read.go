package database

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/xslices"
)

// Args are a statement's named arguments: @backend in the SQL is Args{"backend": ...}. A name that is
// missing on either side is an error.
type Args = pgx.StrictNamedArgs

// Columns maps each column or expression that a query reads to its scan target. The query says
// {columns} where they go:
//
//	columns := database.Columns{"hostname": &n.Hostname, "coalesce(reason, '')": &n.Reason}
//	err := database.One(ctx, db, columns, `SELECT {columns} FROM nodes WHERE id = @id`, database.Args{"id": id})
type Columns map[string]any

// names are sorted so that the statement, which pgx caches by its text, is the same each time.
func (c Columns) names() []string { return slices.Sorted(maps.Keys(c)) }

func (c Columns) targets(names []string) []any {
	return xslices.Map(names, func(name string) any { return c[name] })
}

func selecting(sql string, names []string) string {
	return strings.ReplaceAll(sql, "{columns}", strings.Join(names, ", "))
}

// One scans a query's first row into the columns. It returns pgx.ErrNoRows if there is none.
func One(ctx context.Context, q Querier, columns Columns, sql string, args ...any) error {
	names := columns.names()
	return q.QueryRow(ctx, selecting(sql, names), args...).Scan(columns.targets(names)...)
}

// ForEach scans each of a query's rows into the same columns, and calls visit after each. args is an
// Args, a Rows or nil.
func ForEach(ctx context.Context, q Querier, columns Columns, sql string, args pgx.QueryRewriter, visit func() error) error {
	if args == nil {
		args = Args{}
	}
	if given, ok := args.(*Rows); ok && given.row.count == 0 {
		return nil
	}
	names := columns.names()
	rows, _ := q.Query(ctx, selecting(sql, names), args) // ForEachRow returns the error.
	_, err := pgx.ForEachRow(rows, columns.targets(names), visit)
	return err
}

// All scans each of a query's rows into a new T. columnsOf must give the same names for any T.
func All[T any](ctx context.Context, q Querier, columnsOf func(*T) Columns, sql string, args ...any) ([]*T, error) {
	names := columnsOf(new(T)).names()
	rows, _ := q.Query(ctx, selecting(sql, names), args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*T, error) {
		item := new(T)
		return item, row.Scan(columnsOf(item).targets(names)...)
	})
}

// List is the columns as they are written after SELECT, for a caller that reads the rows itself with Scan.
func (c Columns) List() string { return strings.Join(c.names(), ", ") }

// Scan reads a row that selected List.
func (c Columns) Scan(row pgx.Row) error { return row.Scan(c.targets(c.names())...) }

// Structs scans each column into the field of T that has its name, ignoring case and underscores.
func Structs[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, _ := q.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowToStructByName[T])
}

// Values runs a query of one column.
func Values[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, _ := q.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowTo[T])
}

// AwaitTaken returns once the rows that a queue in the schema has now are gone. Its ids must rise.
func AwaitTaken(ctx context.Context, db *DB, table string) error {
	var last *int64
	if err := db.QueryRow(ctx, "SELECT max(id) FROM "+db.Schema+"."+table).Scan(&last); err != nil {
		return err
	}
	for waiting := last != nil; waiting; {
		if err := retry.Sleep(ctx, 20*time.Millisecond); err != nil {
			return fmt.Errorf("wait for the %s: %w", table, err)
		}
		if err := db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+db.Schema+"."+table+" WHERE id <= $1)", last).Scan(&waiting); err != nil {
			return err
		}
	}
	return nil
}
