package database

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Each runs a query, and calls visit after scanning each row into targets.
func Each(ctx context.Context, q Querier, sql string, args, targets []any, visit func() error) error {
	rows, _ := q.Query(ctx, sql, args...)
	_, err := pgx.ForEachRow(rows, targets, visit)
	return err
}

// Collect runs a query and scans its rows, by position, into the fields of T.
func Collect[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, _ := q.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}
