package query

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/storage/database"
)

// A Filter builds a WHERE clause. Values only ever travel as parameters. The zero value passes every row.
type Filter struct {
	conditions []string
	args       database.Args
}

// Add appends a condition, in which each %s stands for one of the values.
func (f *Filter) Add(condition string, values ...any) {
	placeholders := xslices.Map(values, func(value any) any { return f.Param(value) })
	f.conditions = append(f.conditions, "("+fmt.Sprintf(condition, placeholders...)+")")
}

// Param adds a value, and returns its placeholder. The statement must use it.
func (f *Filter) Param(value any) string {
	if f.args == nil {
		f.args = database.Args{}
	}
	name := fmt.Sprint("p", len(f.args))
	f.args[name] = value
	return "@" + name
}

// Search requires one of the columns to contain the text, in either case, unless that is empty.
func (f *Filter) Search(text string, columns ...string) {
	text = strings.TrimSpace(safetext.Clean(text))
	if text != "" {
		f.Add(`strpos(lower(concat_ws(E'\n', `+strings.Join(columns, ", ")+`) COLLATE "default"), lower(%s)) > 0`, text)
	}
}

// Equal requires a column to have the value, unless that is empty.
func (f *Filter) Equal(column, value string) {
	if value != "" {
		f.Add(column+" = %s", safetext.Clean(value))
	}
}

// EqualFold is Equal, in either case.
func (f *Filter) EqualFold(column, value string) {
	if value != "" {
		f.Add(Lower(column)+" = lower(%s)", safetext.Clean(value))
	}
}

// Lower is the SQL for a column in lower case. In the collation C, which many have, lower changes only ASCII.
func Lower(column string) string { return "lower(" + column + ` COLLATE "default")` }

// NodeName is the SQL for a node's name, as a search for the text should see it. That is BACKEND/HOSTNAME only if
// the text has a slash, or a backend's name would find all of its nodes.
func NodeName(text, backend, hostname string) string {
	if strings.Contains(text, "/") {
		return "(" + backend + " || '/' || " + hostname + ")"
	}
	return hostname
}

// Contains requires an array column to have the value among its elements, unless that is empty.
func (f *Filter) Contains(column, value string) {
	if value != "" {
		f.Add("%s = ANY("+column+")", safetext.Clean(value))
	}
}

// Scope requires a column to name one of the caller's teams, if the caller is limited to teams.
func (f *Filter) Scope(ctx context.Context, column string) {
	if caller := auth.CallerOf(ctx); caller.IsLimited() {
		f.Add(column+" = ANY(%s)", caller.Teams)
	}
}

// UnfinishedAt requires finished_at not to be before since, unless that is unset. Its error is a gRPC status.
func (f *Filter) UnfinishedAt(since *timestamppb.Timestamp) error {
	if since.IsValid() {
		f.Add("finished_at IS NULL OR finished_at >= %s", since.AsTime())
	} else if since != nil {
		return status.Error(codes.InvalidArgument, "since must be in the years 1 to 9999")
	}
	return nil
}

// IsEmpty says whether the filter has no condition.
func (f *Filter) IsEmpty() bool { return len(f.conditions) == 0 }

// Clone returns a filter that can be added to without changing f.
func (f *Filter) Clone() *Filter {
	return &Filter{conditions: slices.Clone(f.conditions), args: maps.Clone(f.args)}
}

// Where is the clause, with a space before it.
func (f *Filter) Where() string {
	return " WHERE " + strings.Join(append([]string{"true"}, f.conditions...), " AND ")
}

// Args are the values of the placeholders.
func (f *Filter) Args() database.Args { return f.args }
