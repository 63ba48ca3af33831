package database

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/muster/services/internal/base/retry"
)

// Column picks one value from each row, for a statement that takes its rows through unnest.
func Column[R, V any](rows []R, pick func(R) V) []V {
	values := make([]V, len(rows))
	for i, row := range rows {
		values[i] = pick(row)
	}
	return values
}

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

// Values runs a query of one column.
func Values[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, _ := q.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowTo[T])
}

// Time is a timestamptz in UTC, whose zero value is NULL.
type Time time.Time

// ScanTimestamptz implements pgtype.TimestamptzScanner.
func (t *Time) ScanTimestamptz(v pgtype.Timestamptz) error {
	*t = Time(v.Time.UTC())
	return nil
}

// TimestamptzValue implements pgtype.TimestamptzValuer.
func (t Time) TimestamptzValue() (pgtype.Timestamptz, error) {
	return pgtype.Timestamptz{Time: time.Time(t), Valid: !time.Time(t).IsZero()}, nil
}

// TimeInto is a scan target that reads NULL as the zero time.
func TimeInto(t *time.Time) *Time { return (*Time)(t) }

// UUID is 16 bytes in a uuid column, which pgx would otherwise convert by reflection.
type UUID [16]byte

// ScanUUID implements pgtype.UUIDScanner.
func (u *UUID) ScanUUID(v pgtype.UUID) error {
	*u = v.Bytes
	return nil
}

// UUIDValue implements pgtype.UUIDValuer.
func (u UUID) UUIDValue() (pgtype.UUID, error) { return pgtype.UUID{Bytes: u, Valid: true}, nil }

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
