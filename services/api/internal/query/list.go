package query

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/server/paging"
	"example.com/muster/services/internal/storage/database"
)

// A List is a query that is read a page at a time. Each row is scanned into an R, and becomes an M.
type List[R any, M proto.Message] struct {
	// Name is in the list's page tokens, so that no other list accepts them.
	Name string
	From string
	// Also, if it is set, is a second source with the same columns. Each is cut to a page before they are merged,
	// since PostgreSQL would sort the whole of their union.
	Also string
	// Key orders the rows, and is unique among them.
	Key        []KeyColumn
	Descending bool
	// Columns must point into the R itself, and not through a pointer that it holds, since the R is copied.
	Columns func(*R) database.Columns
	// Item is Itself for a list whose rows are scanned straight into its messages.
	Item func(*R) (M, error)
}

// A KeyColumn is a column with its type in PostgreSQL, to which a page token's text is cast.
type KeyColumn struct{ Name, Type string }

// Text is a key column of type text. Time, Int and BigInt are its like.
func Text(name string) KeyColumn   { return KeyColumn{name, "text"} }
func Time(name string) KeyColumn   { return KeyColumn{name, "timestamptz"} }
func Int(name string) KeyColumn    { return KeyColumn{name, "int"} }
func BigInt(name string) KeyColumn { return KeyColumn{name, "bigint"} }

// Itself is the Item of a list whose rows need no more work.
func Itself[R any](row *R) (*R, error) { return row, nil }

// Page returns the rows that pass f and follow the request's token, and the token for the next page.
// Its errors are gRPC statuses.
func (l List[R, M]) Page(ctx context.Context, q database.Querier, f *Filter, req paging.Request) ([]M, string, error) {
	page, err := l.read(ctx, q, f, req, false)
	if err != nil {
		return nil, "", err
	}
	return page.Items, page.Next, nil
}

// A PositionRequest can ask where its page lies in the list.
type PositionRequest interface {
	paging.Request
	GetIncludePosition() bool
}

// PageWithPosition is like Page, and also locates the page if the request asks for that.
func (l List[R, M]) PageWithPosition(ctx context.Context, q database.Querier, f *Filter, req PositionRequest) (*paging.Page[M], error) {
	return l.read(ctx, q, f, req, req.GetIncludePosition())
}

func (l List[R, M]) read(ctx context.Context, q database.Querier, f *Filter, req paging.Request, locate bool) (*paging.Page[M], error) {
	page, err := paging.New[M](l.Name, len(l.Key), req)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	later, _ := l.split(f, page.After)
	err = l.fill(ctx, q, later, page)
	if err == nil && locate {
		err = l.locate(ctx, q, f, page)
	}
	switch {
	case page.After != nil && database.IsBadData(err):
		// A part of the token's key could not be cast to its column's type.
		return nil, paging.ErrBadToken
	case err != nil:
		return nil, Error(err)
	}
	return page, nil
}

// split narrows f to the rows that follow a key, and to the rest. With no key, every row follows and earlier is nil.
func (l List[R, M]) split(f *Filter, key []string) (later, earlier *Filter) {
	if key == nil {
		return f, nil
	}
	later = f.Clone()
	values := make([]string, len(key))
	for i, column := range l.Key {
		values[i] = later.Param(key[i]) + "::text::" + column.Type
	}
	earlier = later.Clone()
	follows, precedes := ">", "<="
	if l.Descending {
		follows, precedes = "<", ">="
	}
	later.Add("(" + l.joinKey("") + ") " + follows + " (" + strings.Join(values, ", ") + ")")
	earlier.Add("(" + l.joinKey("") + ") " + precedes + " (" + strings.Join(values, ", ") + ")")
	return later, earlier
}

// firstRows is the end of a query, from its FROM, for the first rows that pass f in one of the key's two orders.
func (l List[R, M]) firstRows(f *Filter, descending bool, limit int) string {
	order := l.joinKey("")
	if descending {
		order = l.joinKey(" DESC")
	}
	first := fmt.Sprintf(" ORDER BY %s LIMIT %d", order, limit)
	from := l.From + f.Where()
	if l.Also != "" {
		from = "((SELECT * FROM " + from + first + ") UNION ALL (SELECT * FROM " + l.Also + f.Where() + first + ")) merged"
	}
	return " FROM " + from + first
}

// keyAsText is the expression for a row's key, as a page token holds it.
func (l List[R, M]) keyAsText() string { return "ARRAY[" + l.joinKey("::text") + "]" }

// joinKey lists the key's columns, each followed by suffix.
func (l List[R, M]) joinKey(suffix string) string {
	return strings.Join(xslices.Map(l.Key, func(c KeyColumn) string { return c.Name + suffix }), ", ")
}

var errPageFull = errors.New("the page is full")

// fill reads rows as they arrive, so that those beyond a page's limit in bytes are never decoded.
func (l List[R, M]) fill(ctx context.Context, q database.Querier, f *Filter, page *paging.Page[M]) error {
	sql := "SELECT {columns}" + l.firstRows(f, l.Descending, page.Limit())

	// Every row is scanned into the same place and then moved out, since building the columns again
	// for each row would slow a page of nodes by several percent.
	var scanned, empty struct {
		row R
		key []string
	}
	columns := l.Columns(&scanned.row)
	columns[l.keyAsText()] = &scanned.key
	err := database.ForEach(ctx, q, columns, sql, f.Args(), func() error {
		moved := scanned
		scanned = empty
		item, err := l.Item(&moved.row)
		if err != nil {
			return err
		}
		if !page.Add(item, moved.key...) {
			return errPageFull
		}
		return nil
	})
	if errors.Is(err, errPageFull) {
		return nil
	}
	return err
}
