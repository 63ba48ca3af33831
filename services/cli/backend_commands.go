package cli

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
)

// change returns a command that changes something and says what it did.
func change(use, summary string, args cobra.PositionalArgs, run func(*cobra.Command, []string) (string, error)) *cobra.Command {
	return &cobra.Command{Use: use, Short: summary, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		done, err := run(cmd, args)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), command.Printable(done))
		}
		return err
	}}
}

// destructive adds --yes to a command that calls askFirst.
func destructive(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "do not ask first")
	return cmd
}

func askFirst(cmd *cobra.Command, format string, args ...any) error {
	if yes, err := cmd.Flags().GetBool("yes"); yes || err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s Go on? [y/N] ", command.Printable(fmt.Sprintf(format, args...)))
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // With no input, the answer is no.
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-typed:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was changed; to go on without being asked, add --yes")
}

func rulesCommand(api *client) *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use: "rules BACKEND", Short: "Show which node conditions leave a node available", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := api.backend(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			rules := b.GetConditionRules()
			return listing[string]{
				whole: &musterv1.SetConditionRulesResponse{Rules: rules}, rows: slices.Sorted(maps.Keys(rules)),
				table: []column[string]{{"condition", func(c string) string { return c }}, {"status", func(c string) string { return rules[c] }}},
			}.print(cmd, output)
		},
	}
	output.bind(cmd.Flags())
	return cmd
}

func setRulesCommand(api *client) *cobra.Command {
	cmd := change("set-rules BACKEND [CONDITION=STATUS...]", "Replace the rules for which node conditions leave a node available", cobra.MinimumNArgs(1),
		func(cmd *cobra.Command, args []string) (string, error) {
			req := &musterv1.SetConditionRulesRequest{Rules: map[string]string{}}
			for _, rule := range args[1:] {
				condition, status, ok := strings.Cut(rule, "=")
				if _, twice := req.GetRules()[condition]; !ok || twice {
					return "", &command.ExitError{Code: command.ExitUsage, Err: fmt.Errorf("%q is not CONDITION=STATUS, or repeats a condition", rule)}
				}
				req.Rules[condition] = status
			}
			var resp musterv1.SetConditionRulesResponse
			err := api.post(cmd.Context(), backendPath(args[0], "condition-rules"), req, &resp)
			return "The rules are now " + pairs(resp.GetRules()), err
		})
	cmd.Long = `Replace a backend's condition rules. Its agents get them within seconds.

CONDITION is a regular expression for the start of a condition's type, and STATUS one for the whole
of True, False or Unknown. A node is unavailable if one of its conditions is covered by rules and
none of them accepts its status. Ready=True always holds.`
	cmd.Example = "  muster backends set-rules prod DiskPressure=False 'nvidia.com/=False|Unknown'"
	return cmd
}

func confirmInventoryCommand(api *client) *cobra.Command {
	return destructive(change("confirm-inventory BACKEND", "Apply a held inventory, removing the nodes it lacks", cobra.ExactArgs(1),
		func(cmd *cobra.Command, args []string) (string, error) {
			b, err := api.backend(cmd.Context(), args[0])
			if err != nil {
				return "", err
			}
			held := b.GetHeldInventory()
			if held == nil {
				return "", fmt.Errorf("backend %q has no held inventory", args[0])
			}
			if err := askFirst(cmd, "This removes up to %d of the %d nodes of %s, and fails their tasks.", held.GetWouldRemove(), b.GetNodes(), args[0]); err != nil {
				return "", err
			}
			var resp musterv1.ConfirmInventoryResponse
			err = api.post(cmd.Context(), backendPath(args[0], "confirm-inventory"), &musterv1.ConfirmInventoryRequest{Time: held.GetTime()}, &resp)
			return fmt.Sprintf("Removed %d nodes.", resp.GetRemovedNodes()), err
		}))
}

func dropInventoryCommand(api *client) *cobra.Command {
	return change("drop-inventory BACKEND", "Discard a held inventory", cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) (string, error) {
		return "Dropped the held inventory.",
			api.post(cmd.Context(), backendPath(args[0], "drop-inventory"), &musterv1.DropInventoryRequest{}, &musterv1.DropInventoryResponse{})
	})
}

func acceptClusterCommand(api *client) *cobra.Command {
	return change("accept-cluster BACKEND [UID]", "Give a backend's name to a rebuilt cluster, by default the one last refused", cobra.RangeArgs(1, 2),
		func(cmd *cobra.Command, args []string) (string, error) {
			var resp musterv1.AcceptClusterResponse
			err := api.post(cmd.Context(), backendPath(args[0], "accept-cluster"), &musterv1.AcceptClusterRequest{K8SUid: append(args, "")[1]}, &resp)
			return fmt.Sprintf("%s is now the cluster with uid %s.", args[0], resp.GetK8SUid()), err
		})
}

func retireCommand(api *client) *cobra.Command {
	return destructive(change("retire BACKEND", "Remove a backend's nodes and end its tasks; stop its agent first", cobra.ExactArgs(1),
		func(cmd *cobra.Command, args []string) (string, error) {
			b, err := api.backend(cmd.Context(), args[0])
			if err != nil {
				return "", err
			}
			heard := "never heard from"
			if b.GetLastHeardAt() != nil {
				heard = "last heard " + age(b.GetLastHeardAt()) + " ago"
			}
			if err := askFirst(cmd, "%s was %s. This removes its %d nodes and fails all its tasks.", args[0], heard, b.GetNodes()); err != nil {
				return "", err
			}
			var resp musterv1.RetireBackendResponse
			err = api.post(cmd.Context(), backendPath(args[0], "retire"), &musterv1.RetireBackendRequest{}, &resp)
			return fmt.Sprintf("Removed %d nodes and ended %d tasks.", resp.GetRemovedNodes(), resp.GetEndedTasks()), err
		}))
}

func republishCommand() *cobra.Command {
	var api client
	cmd := change("republish", "Put every node and unfinished task on the output topics again", cobra.NoArgs,
		func(cmd *cobra.Command, _ []string) (string, error) {
			return "Republishing has begun.", api.post(cmd.Context(), "/v1/republish", &musterv1.RepublishRequest{}, &musterv1.RepublishResponse{})
		})
	api.bind(cmd.Flags())
	return cmd
}
