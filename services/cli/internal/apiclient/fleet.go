package apiclient

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/clierr"
	"example.com/muster/services/internal/base/settings"
)

// BackendPath is the route of the backends, followed by some names.
func BackendPath(names ...string) string { return Path("/v1/backends", names...) }

// NodePath is the route of an action on a node.
func NodePath(n *musterv1.Node, action string) string {
	return BackendPath(n.GetBackend(), "nodes", n.GetHostname(), action)
}

// ListNodes returns all the nodes that match.
func (c *Client) ListNodes(ctx context.Context, req *musterv1.ListNodesRequest) ([]*musterv1.Node, error) {
	req = proto.CloneOf(req)
	req.PageSize = 2000
	return All(ctx, c, "/v1/nodes", req, (*musterv1.ListNodesResponse).GetNodes)
}

// ListTasks returns all the attempts that match.
func (c *Client) ListTasks(ctx context.Context, req *musterv1.ListTasksRequest) ([]*musterv1.Task, error) {
	req = proto.CloneOf(req)
	req.PageSize = 2000
	return All(ctx, c, "/v1/tasks", req, (*musterv1.ListTasksResponse).GetTasks)
}

// ListPools returns all pools.
func (c *Client) ListPools(ctx context.Context) ([]*musterv1.Pool, error) {
	var resp musterv1.ListPoolsResponse
	err := c.Get(ctx, "/v1/pools", &musterv1.ListPoolsRequest{}, &resp)
	return resp.GetPools(), err
}

// FindBackend returns a backend, which may be a retired one.
func (c *Client) FindBackend(ctx context.Context, name string) (*musterv1.Backend, error) {
	var resp musterv1.ListBackendsResponse
	req := &musterv1.ListBackendsRequest{Backend: name, IncludeRetired: true}
	if err := c.Get(ctx, BackendPath(), req, &resp); err != nil {
		return nil, err
	}
	if name == "" || len(resp.GetBackends()) == 0 {
		return nil, clierr.NotFound("no backend is named %q; `muster backends` lists them", name)
	}
	return resp.GetBackends()[0], nil
}

// FindGateway asks the API, unless --gateway has given the address.
func (c *Client) FindGateway(ctx context.Context, given string) (string, error) {
	if given != "" {
		return given, nil
	}
	var info musterv1.GetInfoResponse
	if err := c.Get(ctx, "/v1/info", &musterv1.GetInfoRequest{}, &info); err != nil {
		return "", fmt.Errorf("find the gateway, as %s is not set: %w", settings.Name("gateway"), err)
	}
	if info.GetGatewayUrl() == "" {
		return "", fmt.Errorf("the API does not know where the gateway is; name it with %s", settings.Name("gateway"))
	}
	return info.GetGatewayUrl(), nil
}
