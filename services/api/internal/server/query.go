package server

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/server/paging"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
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
		placeholders[i] = f.param(v)
	}
	f.conditions = append(f.conditions, "("+fmt.Sprintf(condition, placeholders...)+")")
}

// param adds a value, and returns its placeholder.
func (f *filter) param(value any) string {
	f.args = append(f.args, value)
	return fmt.Sprintf("$%d", len(f.args))
}

// search requires one of the columns to contain the text, in either case, unless that is empty.
func (f *filter) search(text string, columns ...string) {
	if text = strings.TrimSpace(safetext.Clean(text)); text != "" {
		f.add(`strpos(lower(concat_ws(E'\n', `+strings.Join(columns, ", ")+`) COLLATE "default"), lower(%s)) > 0`, text)
	}
}

// equal requires a column to have the value, unless that is empty.
func (f *filter) equal(column, value string) {
	if value != "" {
		f.add(column+" = %s", safetext.Clean(value))
	}
}

func (f *filter) where() string {
	return " WHERE " + strings.Join(append([]string{"true"}, f.conditions...), " AND ")
}

// A list is a query that is read a page at a time.
type list[M proto.Message] struct {
	name, from string
	// key holds the columns that order the rows, and types their types in PostgreSQL.
	key, types []string
	descending bool
	columns    string
	scan       func(scanFunc) (M, error)
}

// A scanFunc reads a row's columns into targets.
type scanFunc func(targets ...any) error

// timestampInto is a scan target that leaves a timestamp unset for NULL.
func timestampInto(target **timestamppb.Timestamp) pgtype.TimestamptzScanner {
	return timestampScanner{target}
}

type timestampScanner struct{ target **timestamppb.Timestamp }

func (s timestampScanner) ScanTimestamptz(v pgtype.Timestamptz) error {
	*s.target = times.ToProto(v.Time)
	return nil
}

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// page returns the rows that pass f and follow the request's token, and the token for the next page.
func (l list[M]) page(ctx context.Context, db *database.DB, f filter, req pageRequest) (items []M, next string, err error) {
	size, err := paging.Size(req.GetPageSize())
	if err != nil {
		return nil, "", err
	}
	after, err := paging.Key(req.GetPageToken(), l.name, len(l.key))
	if err != nil {
		return nil, "", err
	}
	order := strings.Join(l.key, ", ")
	beyond, sorted := ">", order
	if l.descending {
		beyond, sorted = "<", strings.Join(l.key, " DESC, ")+" DESC"
	}
	if after != nil {
		f.add("("+order+") "+beyond+" (%s::text::"+strings.Join(l.types, ", %s::text::")+")", xslices.Map(after, func(s string) any { return s })...)
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, _ := db.Query(ctx, fmt.Sprintf("SELECT %s, ARRAY[%s::text] FROM %s %s ORDER BY %s LIMIT %d",
		l.columns, strings.Join(l.key, "::text, "), l.from, f.where(), sorted, size+1), f.args...)
	defer rows.Close()
	var last []string
	for bytes := 0; rows.Next(); {
		var key []string
		item, err := l.scan(func(targets ...any) error { return rows.Scan(append(targets, &key)...) })
		if err != nil {
			return nil, "", queryError(err)
		}
		if bytes += proto.Size(item); len(items) == size || (bytes > paging.MaxBytes && len(items) > 0) {
			return items, paging.Token(l.name, last...), nil
		}
		items, last = append(items, item), key
	}
	if after != nil && database.IsBadData(rows.Err()) {
		return nil, "", paging.ErrBadToken
	}
	return items, "", queryError(rows.Err())
}

func queryError(err error) error {
	if database.IsMissingSchema(err) {
		return status.Errorf(codes.Unavailable, "a service has yet to create its tables: %v", err)
	}
	return service.Unavailable(err)
}
