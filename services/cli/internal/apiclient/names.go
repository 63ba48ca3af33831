package apiclient

import (
	"context"
	"strings"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/clierr"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/xslices"
)

// SplitName reads [BACKEND/]NAME.
func SplitName(arg string) (backend, name string, err error) {
	backend, name, qualified := strings.Cut(arg, "/")
	if !qualified {
		backend, name = "", arg
	}
	if name == "" {
		err = clierr.Usage("%q names nothing; write NAME or BACKEND/NAME", arg)
	}
	return backend, name, err
}

// NodeName writes BACKEND/NODE.
func NodeName(n *musterv1.Node) string { return n.GetBackend() + "/" + n.GetHostname() }

// FindNode returns the node named [BACKEND/]NODE, which may be a removed one, or nil if there is none.
func (c *Client) FindNode(ctx context.Context, name string) (*musterv1.Node, error) {
	backend, hostname, err := SplitName(name)
	if err != nil {
		return nil, err
	}
	nodes, err := c.ListNodes(ctx, &musterv1.ListNodesRequest{Backend: backend, Hostname: hostname, IncludeRemoved: true})
	switch {
	case err != nil || len(nodes) == 0:
		return nil, err
	case len(nodes) > 1:
		names := strings.Join(xslices.Map(nodes, NodeName), ", ")
		return nil, clierr.Usage("several backends have such a node; name one of %s", command.Printable(names))
	}
	return nodes[0], nil
}

// Completion writes a name as a completion of what was typed: with its backend only if that has one.
func Completion(typed, backend, name string) string {
	if strings.Contains(typed, "/") {
		return backend + "/" + name
	}
	return name
}

// NodeNames lists completions for a node. Like the other lists of names, it reads only one page.
func (c *Client) NodeNames(ctx context.Context, typed string) ([]string, error) {
	backend, start, _ := SplitName(typed) // Half a name is fine here.
	var resp musterv1.ListNodesResponse
	err := c.Get(ctx, "/v1/nodes", &musterv1.ListNodesRequest{Backend: backend, Search: start}, &resp)
	return xslices.Map(resp.GetNodes(), func(n *musterv1.Node) string {
		return Completion(typed, n.GetBackend(), n.GetHostname())
	}), err
}

// TaskNames lists completions for a task.
func (c *Client) TaskNames(ctx context.Context, typed string) ([]string, error) {
	backend, start, _ := SplitName(typed) // Half a name is fine here.
	var resp musterv1.ListTasksResponse
	err := c.Get(ctx, "/v1/tasks", &musterv1.ListTasksRequest{Backend: backend, Search: start, NewestFirst: true}, &resp)
	return xslices.Map(resp.GetTasks(), func(t *musterv1.Task) string {
		return Completion(typed, t.GetBackend(), t.GetTaskUuid())
	}), err
}

// PoolNames lists completions for a pool.
func (c *Client) PoolNames(ctx context.Context, _ string) ([]string, error) {
	pools, err := c.ListPools(ctx)
	return xslices.Map(pools, (*musterv1.Pool).GetName), err
}

// BackendNames lists completions for a backend.
func (c *Client) BackendNames(ctx context.Context, _ string) ([]string, error) {
	var resp musterv1.ListBackendsResponse
	err := c.Get(ctx, "/v1/backends", &musterv1.ListBackendsRequest{}, &resp)
	return xslices.Map(resp.GetBackends(), (*musterv1.Backend).GetName), err
}
