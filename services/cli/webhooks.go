package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/xslices"
)

func webhooksCommand() *cobra.Command {
	var (
		api    client
		output format
	)
	cmd := &cobra.Command{
		Use: "webhooks", Aliases: []string{"webhook"}, Short: "List who is told of incidents", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			webhooks, err := api.webhooks(cmd.Context())
			if err != nil {
				return err
			}
			return listing[*musterv1.Webhook]{
				whole: &musterv1.ListWebhooksResponse{Webhooks: webhooks}, rows: webhooks, table: webhookTable,
				empty: "No webhooks. Add one with 'muster webhooks create'.",
			}.print(cmd, output)
		},
	}
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.Flags())
	remove := change("delete NAME", "Delete a webhook, and what it has yet to be sent", cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) (string, error) {
		return "Deleted " + args[0] + ".",
			api.post(cmd.Context(), webhookPath(args[0], "delete"), &musterv1.DeleteWebhookRequest{}, &musterv1.DeleteWebhookResponse{})
	})
	test := change("test NAME", "Send a webhook a made-up incident", cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) (string, error) {
		var resp musterv1.TestWebhookResponse
		err := api.post(cmd.Context(), webhookPath(args[0], "test"), &musterv1.TestWebhookRequest{}, &resp)
		if err == nil && !resp.GetDelivered() {
			err = errors.New("the test was not delivered: " + command.Printable(resp.GetError()))
		}
		return "Delivered.", err
	})
	remove.ValidArgsFunction = completing(func(ctx context.Context, _ string) ([]string, error) {
		webhooks, err := api.webhooks(ctx)
		return xslices.Map(webhooks, (*musterv1.Webhook).GetName), err
	})
	test.ValidArgsFunction = remove.ValidArgsFunction
	cmd.AddCommand(createWebhookCommand(&api), test, remove)
	return cmd
}

func webhookPath(name, action string) string {
	return "/v1/webhooks/" + url.PathEscape(name) + "/" + action
}

func (c *client) webhooks(ctx context.Context) ([]*musterv1.Webhook, error) {
	return allPages(func(token string) ([]*musterv1.Webhook, string, error) {
		var resp musterv1.ListWebhooksResponse
		err := c.get(ctx, "/v1/webhooks", &musterv1.ListWebhooksRequest{PageToken: token}, &resp)
		return resp.GetWebhooks(), resp.GetNextPageToken(), err
	})
}

func createWebhookCommand(api *client) *cobra.Command {
	req := &musterv1.CreateWebhookRequest{Filter: &musterv1.WebhookFilter{}}
	cmd := &cobra.Command{
		Use: "create NAME URL", Short: "Add a webhook, and print its signing secret, once", Args: cobra.ExactArgs(2),
		Long: "Add a webhook, and print its signing secret, once.\n\nA URL or a routing key of - is read from standard input, which keeps it out of the shell's history.",
		Example: "  muster webhooks create pager https://pager.example.com/muster --min-nodes 3\n" +
			"  muster webhooks create vision - --format slack --team vision < slack-url.txt\n" +
			"  muster webhooks create oncall https://events.pagerduty.com/v2/enqueue --format pagerduty --routing-key - < key.txt",
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Name, req.Url = args[0], args[1]; req.GetUrl() == "-" && req.GetRoutingKey() == "-" {
				return usageError("only one of the URL and --routing-key can be read from standard input")
			}
			for _, value := range []*string{&req.Url, &req.RoutingKey} {
				if *value != "-" {
					continue
				}
				typed, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 8<<10))
				if err != nil {
					return fmt.Errorf("read standard input: %w", err)
				}
				*value = strings.ToValidUTF8(strings.TrimPrefix(string(typed), "\ufeff"), "")
			}
			var resp musterv1.CreateWebhookResponse
			if err := api.post(cmd.Context(), "/v1/webhooks", req, &resp); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Created %[1]s. Try it with 'muster webhooks test %[1]s'. Its signing secret is not shown again:\n", req.GetName())
			_, err := fmt.Fprintln(cmd.OutOrStdout(), resp.GetSecret())
			return err
		},
	}
	flags := cmd.Flags()
	settings.Choice(flags, &req.Format, "format", []string{"json", "slack", "pagerduty"}, "form of the messages")
	flags.StringVar(&req.RoutingKey, "routing-key", "", "integration key of the PagerDuty service; - reads it from standard input")
	flags.StringSliceVarP(&req.Filter.Backends, "backend", "b", nil, "only incidents in these backends")
	flags.StringSliceVar(&req.Filter.Teams, "team", nil, "only incidents that failed a task of one of these teams")
	flags.StringSliceVar(&req.Filter.FailureClasses, "class", nil, "only incidents with a failure of one of these classes")
	flags.Int32Var(&req.Filter.MinNodes, "min-nodes", 0, "only incidents with at least this many nodes")
	flags.Int32Var(&req.Filter.MinTasks, "min-tasks", 0, "only incidents with at least this many tasks")
	offerClasses(cmd)
	return cmd
}

var webhookTable = []column[*musterv1.Webhook]{
	{"name", (*musterv1.Webhook).GetName},
	{"origin", (*musterv1.Webhook).GetOrigin},
	{"format", (*musterv1.Webhook).GetFormat},
	{"filter", webhookFilter},
	{"retrying", func(w *musterv1.Webhook) string { return fmt.Sprint(w.GetRetrying()) }},
	{"failed", func(w *musterv1.Webhook) string { return fmt.Sprint(w.GetFailed()) }},
	{"last_error", (*musterv1.Webhook).GetLastError},
}

func webhookFilter(w *musterv1.Webhook) string {
	f, set := w.GetFilter(), map[string]string{}
	for name, values := range map[string][]string{"backend": f.GetBackends(), "team": f.GetTeams(), "class": f.GetFailureClasses()} {
		if len(values) > 0 {
			set[name] = strings.Join(values, "|")
		}
	}
	for name, least := range map[string]int32{"min-nodes": f.GetMinNodes(), "min-tasks": f.GetMinTasks()} {
		if least > 0 {
			set[name] = fmt.Sprint(least)
		}
	}
	return pairs(set)
}
