package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/xslices"
)

func notFound(format string, args ...any) error {
	return &command.ExitError{Code: command.ExitNotFound, Err: fmt.Errorf(format, args...)}
}

// splitName reads [BACKEND/]NAME.
func splitName(arg string) (backend, name string, err error) {
	backend, name, qualified := strings.Cut(arg, "/")
	if !qualified {
		backend, name = "", arg
	}
	if name == "" {
		err = usageError("%q names nothing; write NAME or BACKEND/NAME", arg)
	}
	return backend, name, err
}

func nodeName(n *musterv1.Node) string { return n.GetBackend() + "/" + n.GetHostname() }

// findNode takes [BACKEND/]NODE, which may be a removed one. It returns nil if there is none.
func (c *client) findNode(ctx context.Context, arg string) (*musterv1.Node, error) {
	backend, hostname, err := splitName(arg)
	if err != nil {
		return nil, err
	}
	nodes, err := c.listNodes(ctx, &musterv1.ListNodesRequest{Backend: backend, Hostname: hostname, IncludeRemoved: true})
	switch {
	case err != nil || len(nodes) == 0:
		return nil, err
	case len(nodes) > 1:
		return nil, usageError("several backends have such a node; name one of %s", command.Printable(strings.Join(xslices.Map(nodes, nodeName), ", ")))
	}
	return nodes[0], nil
}

func noSuchNode(arg string) error {
	return notFound("no node is named %q; `muster nodes --search TEXT` looks for one", arg)
}

// completing offers what fetch finds, and nothing if the API is slow or away.
func completing(fetch func(ctx context.Context, typed string) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		// Completion skips the hook that reads the environment.
		if settings.FromEnv(cmd.Flags()) != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		names, _ := fetch(ctx, typed)
		for _, name := range names {
			if strings.HasPrefix(name, typed) && name == command.Printable(name) {
				offers = append(offers, name)
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// qualifiedAs writes a name with its backend if what was typed has one.
func qualifiedAs(typed, backend, name string) string {
	if strings.Contains(typed, "/") {
		return backend + "/" + name
	}
	return name
}

func (c *client) nodeNames(ctx context.Context, typed string) ([]string, error) {
	backend, start, _ := splitName(typed) // Half a name is fine here.
	var resp musterv1.ListNodesResponse
	err := c.get(ctx, "/v1/nodes", &musterv1.ListNodesRequest{Backend: backend, Search: start}, &resp)
	return xslices.Map(resp.GetNodes(), func(n *musterv1.Node) string { return qualifiedAs(typed, n.GetBackend(), n.GetHostname()) }), err
}

func (c *client) taskNames(ctx context.Context, typed string) ([]string, error) {
	backend, start, _ := splitName(typed) // Half a name is fine here.
	var resp musterv1.ListTasksResponse
	err := c.get(ctx, "/v1/tasks", &musterv1.ListTasksRequest{Backend: backend, Search: start, NewestFirst: true}, &resp)
	return xslices.Map(resp.GetTasks(), func(t *musterv1.Task) string { return qualifiedAs(typed, t.GetBackend(), t.GetTaskUuid()) }), err
}

func (c *client) poolNames(ctx context.Context, _ string) ([]string, error) {
	pools, err := c.listPools(ctx)
	return xslices.Map(pools, (*musterv1.Pool).GetName), err
}

func (c *client) backendNames(ctx context.Context, _ string) ([]string, error) {
	var resp musterv1.ListBackendsResponse
	err := c.get(ctx, "/v1/backends", &musterv1.ListBackendsRequest{}, &resp)
	return xslices.Map(resp.GetBackends(), (*musterv1.Backend).GetName), err
}

// bindSelection declares the flags that choose nodes.
func bindSelection(cmd *cobra.Command, api *client, backend, pool, platform, gpuModel, selector *string) {
	flags := cmd.Flags()
	flags.StringVarP(backend, "backend", "b", "", "only this backend's nodes")
	flags.StringVarP(pool, "pool", "p", "", "only this pool's nodes")
	flags.StringVar(platform, "platform", "", "only this platform's nodes")
	flags.StringVar(gpuModel, "gpu-model", "", "only nodes whose label nvidia.com/gpu.product is this")
	flags.StringVarP(selector, "selector", "l", "", "only nodes with these labels, such as 'a=b,c in (d,e),!f'")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("backend", completing(api.backendNames)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("pool", completing(api.poolNames)))
}
