package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/settings"
)

const bindsOnlyMuster = "this binds only Muster: Kubernetes is not told, as the backend's agent does not run with --enforce-cordons"

// aboutNodes returns a command that acts on each node named, once all have been found.
func aboutNodes(api *client, verb, summary string, act func(*cobra.Command, *musterv1.Node) (string, error), after func(*cobra.Command, []*musterv1.Node) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " [BACKEND/]NODE...", Short: summary, Args: cobra.MinimumNArgs(1), ValidArgsFunction: completing(api.nodeNames),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			nodes := make([]*musterv1.Node, len(args))
			for i, arg := range args {
				if nodes[i], err = api.findNode(cmd.Context(), arg); err != nil {
					return err
				} else if nodes[i] == nil {
					return noSuchNode(arg)
				}
			}
			for _, n := range nodes {
				done, err := act(cmd, n)
				if err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), command.Printable(nodeName(n)+" "+done))
			}
			if after == nil {
				return nil
			}
			return after(cmd, nodes)
		},
	}
	api.bind(cmd.Flags())
	return cmd
}

func nodePath(n *musterv1.Node, action string) string {
	return backendPath(n.GetBackend(), "nodes", n.GetHostname(), action)
}

func cordoning(api *client, req *musterv1.CordonNodeRequest, state string) func(*cobra.Command, *musterv1.Node) (string, error) {
	return func(cmd *cobra.Command, n *musterv1.Node) (string, error) {
		if req.GetReason() == "" {
			return "", usageError("--reason is required, so that others know why and when the node can return")
		}
		var resp musterv1.CordonNodeResponse
		err := api.post(cmd.Context(), nodePath(n, "cordon"), req, &resp)
		done := "is " + state
		if resp.GetCordon().GetDrain() && !req.GetDrain() {
			done = "is draining, and stays so; to end the drain, uncordon it first"
		} else if !resp.GetChanged() {
			done = "was already " + state
		}
		if !resp.GetEnforced() {
			done += "; " + bindsOnlyMuster
		}
		return done, err
	}
}

func cordonCommand() *cobra.Command {
	api, req := &client{}, &musterv1.CordonNodeRequest{}
	cmd := aboutNodes(api, "cordon", "Keep new work off nodes", cordoning(api, req, "cordoned"), nil)
	cmd.Example = "  muster cordon prod/gpu-17 --reason 'XID 79, ticket 4211'"
	cmd.Flags().StringVarP(&req.Reason, "reason", "m", "", "why (required)")
	return cmd
}

func drainCommand() *cobra.Command {
	var (
		api, req = &client{}, &musterv1.CordonNodeRequest{Drain: true}
		wait     bool
		timeout  time.Duration
	)
	cmd := aboutNodes(api, "drain", "Cordon nodes, and have their tasks and other GPU pods evicted", cordoning(api, req, "draining"),
		func(cmd *cobra.Command, nodes []*musterv1.Node) error {
			if !wait {
				return nil
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			for _, n := range nodes {
				if err := api.awaitDrained(ctx, cmd.ErrOrStderr(), n); err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), command.Printable(nodeName(n)), "is drained")
			}
			return nil
		})
	cmd.Flags().StringVarP(&req.Reason, "reason", "m", "", "why (required)")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until no task, and no other pod that holds a GPU, is left")
	settings.Duration(cmd.Flags(), &timeout, "timeout", time.Hour, "longest to wait; the drain goes on afterwards")
	return cmd
}

// awaitDrained says what it waits for, and again whenever the reason changes.
func (c *client) awaitDrained(ctx context.Context, out io.Writer, node *musterv1.Node) error {
	for said := map[string]string{}; ; {
		n, err := c.findNode(ctx, nodeName(node))
		exit, _ := errors.AsType[*command.ExitError](err)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%q is still draining; `muster nodes describe` shows what is left", nodeName(node))
		case exit != nil && exit.Code == command.ExitUnreachable: // A drain outlasts a restart of the API.
		case err != nil:
			return err
		case !n.GetCordon().GetDrain():
			return fmt.Errorf("the drain of %q was called off", nodeName(node))
		case n.GetDrainTasksLeft() == 0:
			return nil
		}
		for _, wait := range n.GetDrainWaits() {
			if said[wait.GetName()] != wait.GetReason() {
				said[wait.GetName()] = wait.GetReason()
				fmt.Fprintln(out, command.Printable(nodeName(node)+" waits for "+wait.GetName()+": "+wait.GetReason()))
			}
		}
		_ = retry.Sleep(ctx, time.Second) // The next round looks at ctx.
	}
}

func uncordonCommand() *cobra.Command {
	api, req := &client{}, &musterv1.UncordonNodeRequest{}
	cmd := aboutNodes(api, "uncordon", "End nodes' cordons and drains", func(cmd *cobra.Command, n *musterv1.Node) (string, error) {
		var resp musterv1.UncordonNodeResponse
		if err := api.post(cmd.Context(), nodePath(n, "uncordon"), req, &resp); err != nil || resp.GetChanged() {
			return "is uncordoned", err
		}
		if n.GetState() == "cordoned" {
			return "is cordoned only in Kubernetes; `kubectl uncordon` ends that", nil
		}
		return "was not cordoned", nil
	}, nil)
	cmd.Flags().StringVarP(&req.Reason, "reason", "m", "", "why")
	return cmd
}
