package appcmd

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/apiclient"
	"example.com/muster/services/cli/internal/cmdutil"
	"example.com/muster/services/cli/internal/output"
)

// Messages returns `muster messages`.
func Messages() *cobra.Command {
	var (
		api    apiclient.Client
		format output.Format
		req    = &musterv1.ListNodeMessagesRequest{}
	)
	type state = *musterv1.NodeMessageState
	cmd := &cobra.Command{
		Use:     "messages",
		Aliases: []string{"message"},
		Short:   "List and send messages to and from programs on nodes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := apiclient.All(cmd.Context(), &api, "/v1/messages", req, (*musterv1.ListNodeMessagesResponse).GetMessages)
			if err != nil {
				return err
			}
			return output.Listing[state]{
				Message: &musterv1.ListNodeMessagesResponse{Messages: all},
				Rows:    all,
				Empty:   "No messages.",
				Table: []output.Column[state]{
					output.Col("id", func(m state) string { return m.GetMessage().GetId() }),
					output.Col("node", state.GetNode),
					output.Col("direction", state.GetDirection),
					output.Col("state", state.GetState),
					output.Col("age", func(m state) string { return output.Age(m.GetSentAt()) }),
					output.Col("reply_to", func(m state) string { return m.GetMessage().GetReplyTo() }),
					output.Col("subject", func(m state) string { return m.GetMessage().GetSubject() }),
					output.Col("body", func(m state) string { return m.GetMessage().GetBody() }),
				},
			}.Print(cmd, format)
		},
	}
	flags := cmd.Flags()
	api.Bind(cmd.PersistentFlags())
	format.Bind(flags)
	flags.StringVar(&req.Node, "node", "", "only those of this BACKEND/HOSTNAME")
	flags.StringVar(&req.Direction, "direction", "", "only to_node, or from_node")
	flags.StringVar(&req.State, "state", "", "only pending, delivered or expired")
	cmd.AddCommand(sendMessageCommand(&api),
		ackMessageCommand(&api))
	return cmd
}

func ackMessageCommand(api *apiclient.Client) *cobra.Command {
	return &cobra.Command{
		Use:   "ack BACKEND/HOSTNAME ID",
		Short: "Say that a message from a node has been received",
		Args:  cobra.ExactArgs(2),
		RunE: cmdutil.RunAndPrint(func(cmd *cobra.Command, args []string) (string, error) {
			req := &musterv1.AcknowledgeNodeMessageRequest{Node: args[0], Id: args[1]}
			err := api.Post(cmd.Context(), "/v1/messages/acknowledge", req, &musterv1.AcknowledgeNodeMessageResponse{})
			return "Acknowledged " + args[1] + ".", err
		}),
	}
}

func sendMessageCommand(api *apiclient.Client) *cobra.Command {
	var (
		ttl time.Duration
		m   = &musterv1.NodeMessage{}
	)
	cmd := &cobra.Command{
		Use:   "send BACKEND/HOSTNAME BODY",
		Short: "Send a message to a node, and print its id",
		Args:  cobra.ExactArgs(2),
		RunE: cmdutil.RunAndPrint(func(cmd *cobra.Command, args []string) (string, error) {
			var resp musterv1.SendNodeMessageResponse
			m.Body = args[1]
			m.Ttl = durationpb.New(ttl)
			err := api.Post(cmd.Context(), "/v1/messages", &musterv1.SendNodeMessageRequest{Node: args[0], Message: m}, &resp)
			return resp.GetId(), err
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&m.Subject, "subject", "", "what it is about")
	flags.StringVar(&m.Id, "id", "", "its id, so that sending again changes nothing")
	flags.StringVar(&m.ReplyTo, "reply-to", "", "id of the message that it answers")
	flags.DurationVar(&ttl, "ttl", time.Hour, "how long it is offered to the node")
	return cmd
}
