package apiclient

import (
	"context"
	"net/http"
	"strconv"

	"google.golang.org/protobuf/proto"
)

// A page is a pointer to the response of a route that lists things.
type page[M any] interface {
	*M
	proto.Message
	GetNextPageToken() string
}

// All returns the items of every page of a list. itemsOf is the response's getter for them.
func All[T, M any, P page[M]](ctx context.Context, c *Client, path string, req proto.Message, itemsOf func(P) []T) ([]T, error) {
	items, _, err := List(ctx, c, path, req, itemsOf, 0)
	return items, err
}

// List follows page tokens until the list ends or, if limit is positive, until it has that many items.
// It returns the last page too, whose token says whether there is more. It does not change req.
func List[T, M any, P page[M]](
	ctx context.Context, c *Client, path string, req proto.Message, itemsOf func(P) []T, limit int,
) (items []T, last P, err error) {
	query, err := queryOf(req)
	if err != nil {
		return nil, nil, err
	}
	pageSize, err := strconv.Atoi(query.Get("page_size"))
	if err != nil {
		pageSize = limit // The request names no size.
	}
	for {
		if limit > 0 {
			query.Set("page_size", strconv.Itoa(min(pageSize, limit-len(items))))
		}
		last = new(M)
		if err := c.call(ctx, http.MethodGet, path+"?"+query.Encode(), nil, last); err != nil {
			return items, nil, err
		}
		items = append(items, itemsOf(last)...)
		if last.GetNextPageToken() == "" || (limit > 0 && len(items) >= limit) {
			return items, last, nil
		}
		query.Set("page_token", last.GetNextPageToken())
	}
}
