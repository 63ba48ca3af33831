package cli

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
)

func messagesCommand() *cobra.Command {
	var (
		api    client
		output format
		req    = &musterv1.ListNodeMessagesRequest{}
	)
	type state = *musterv1.NodeMessageState
	cmd := &cobra.Command{
		Use: "messages", Aliases: []string{"message"}, Short: "List and send messages to and from programs on nodes", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := allPages(func(token string) ([]state, string, error) {
				var resp musterv1.ListNodeMessagesResponse
				req.PageToken = token
				err := api.get(cmd.Context(), "/v1/messages", req, &resp)
				return resp.GetMessages(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[state]{whole: &musterv1.ListNodeMessagesResponse{Messages: all}, rows: all, empty: "No messages.", table: []column[state]{
				{"id", func(m state) string { return m.GetMessage().GetId() }},
				{"node", state.GetNode}, {"direction", state.GetDirection}, {"state", state.GetState},
				{"age", func(m state) string { return age(m.GetSentAt()) }},
				{"reply_to", func(m state) string { return m.GetMessage().GetReplyTo() }},
				{"subject", func(m state) string { return m.GetMessage().GetSubject() }},
				{"body", func(m state) string { return m.GetMessage().GetBody() }},
			}}.print(cmd, output)
		},
	}
	flags := cmd.Flags()
	api.bind(cmd.PersistentFlags())
	output.bind(flags)
	flags.StringVar(&req.Node, "node", "", "only those of this BACKEND/HOSTNAME")
	flags.StringVar(&req.Direction, "direction", "", "only to_node, or from_node")
	flags.StringVar(&req.State, "state", "", "only pending, delivered or expired")
	cmd.AddCommand(sendMessageCommand(&api),
		change("ack BACKEND/HOSTNAME ID", "Say that a message from a node has been received", cobra.ExactArgs(2), func(cmd *cobra.Command, args []string) (string, error) {
			req := &musterv1.AcknowledgeNodeMessageRequest{Node: args[0], Id: args[1]}
			return "Acknowledged " + args[1] + ".", api.post(cmd.Context(), "/v1/messages/acknowledge", req, &musterv1.AcknowledgeNodeMessageResponse{})
		}))
	return cmd
}

func sendMessageCommand(api *client) *cobra.Command {
	var (
		ttl time.Duration
		m   = &musterv1.NodeMessage{}
	)
	cmd := change("send BACKEND/HOSTNAME BODY", "Send a message to a node, and print its id", cobra.ExactArgs(2), func(cmd *cobra.Command, args []string) (string, error) {
		var resp musterv1.SendNodeMessageResponse
		m.Body, m.Ttl = args[1], durationpb.New(ttl)
		err := api.post(cmd.Context(), "/v1/messages", &musterv1.SendNodeMessageRequest{Node: args[0], Message: m}, &resp)
		return resp.GetId(), err
	})
	flags := cmd.Flags()
	flags.StringVar(&m.Subject, "subject", "", "what it is about")
	flags.StringVar(&m.Id, "id", "", "its id, so that sending again changes nothing")
	flags.StringVar(&m.ReplyTo, "reply-to", "", "id of the message that it answers")
	flags.DurationVar(&ttl, "ttl", time.Hour, "how long it is offered to the node")
	return cmd
}
