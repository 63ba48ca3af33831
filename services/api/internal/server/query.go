package server

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/api/internal/paging"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/service"
)

const queryTimeout = 30 * time.Second

// A filter builds a WHERE clause. Values only ever travel as parameters.
type filter struct {
	conditions []string
	args       []any
}

// add appends a condition, in which each %s stands for one of the values.
func (f *filter) add(condition string, values ...any) {
	placeholders := make([]any, len(values))
	for i, v := range values {
		f.args = append(f.args, v)
		placeholders[i] = fmt.Sprintf("$%d", len(f.args))
	}
	f.conditions = append(f.conditions, "("+fmt.Sprintf(condition, placeholders...)+")")
}

// equal requires a column to have the value, unless that is empty.
func (f *filter) equal(column, value string) {
	if value != "" {
		f.add(column+" = %s", record.CleanText(value))
	}
}

func (f *filter) where() string {
	return " WHERE " + strings.Join(append([]string{"true"}, f.conditions...), " AND ")
}

// page runs a query that is ordered by key, and returns up to pageSize rows and whether more follow.
func page[M proto.Message](ctx context.Context, db *database.DB, sql string, args []any, pageSize int32, scan func(pgx.Rows) (M, error)) (items []M, more bool, err error) {
	size, err := paging.Size(pageSize)
	if err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, _ := db.Query(ctx, fmt.Sprintf("%s LIMIT %d", sql, size+1), args...)
	defer rows.Close()
	for bytes := 0; rows.Next(); {
		item, err := scan(rows)
		if err != nil {
			return nil, false, queryError(err)
		}
		if bytes += proto.Size(item); len(items) == size || (bytes > paging.MaxBytes && len(items) > 0) {
			return items, true, nil
		}
		items = append(items, item)
	}
	return items, false, queryError(rows.Err())
}

func queryError(err error) error {
	if database.IsMissingSchema(err) {
		return status.Errorf(codes.Unavailable, "a service has yet to create its tables: %v", err)
	}
	return service.Unavailable(err)
}
