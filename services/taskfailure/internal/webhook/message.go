package webhook

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/command"
	"example.com/muster/services/internal/incident"
	"example.com/muster/services/internal/record"
)

// Formats of a message.
const (
	JSON  = "json"
	Slack = "slack"
)

const (
	testType     = "webhook.test"
	namesInAChat = 10
	wordJoiner   = "\u2060"
)

// Opened is the message about an incident.
func Opened(i *musterv1.Incident) *musterv1.WebhookPayload {
	return &musterv1.WebhookPayload{Type: "incident.opened", Timestamp: i.GetStartedAt(), Data: i}
}

// Example is the message that tests a webhook.
func Example() *musterv1.WebhookPayload {
	now := record.Timestamp(time.Now())
	return &musterv1.WebhookPayload{Type: testType, Timestamp: now, Data: &musterv1.Incident{
		Id: "example", Backend: "example", StartedAt: now, EndedAt: now, Summary: "1 node lost", Classes: []string{incident.NodeLost},
		NodeCount: 1, LostNodeCount: 1, Nodes: []string{"example-node"},
	}}
}

func render(format string, payload *musterv1.WebhookPayload) ([]byte, error) {
	if format == Slack {
		return json.Marshal(map[string]any{"text": chatText(payload), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
	}
	encoded, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(payload)
	if err != nil {
		return nil, err
	}
	return json.Marshal(json.RawMessage(encoded))
}

// Slack's mentions and links are in angle brackets. Other chats that take its form act on a bare @.
var chatEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@"+wordJoiner)

func chatText(payload *musterv1.WebhookPayload) string {
	i := payload.GetData()
	lines := []string{fmt.Sprintf("Incident in %s: %s", i.GetBackend(), i.GetSummary())}
	if payload.GetType() == testType {
		lines[0] = "A test from Muster; nothing is wrong. " + lines[0]
	}
	list := func(title string, names []string, total int) {
		shown := names[:min(len(names), namesInAChat)]
		switch line := title + ": " + strings.Join(shown, ", "); {
		case total > len(shown):
			lines = append(lines, fmt.Sprintf("%s and %d more", line, total-len(shown)))
		case total > 0:
			lines = append(lines, line)
		}
	}
	lines = append(lines, "Started: "+i.GetStartedAt().AsTime().Format("2006-01-02 15:04:05 UTC"))
	list("Causes", i.GetClasses(), len(i.GetClasses()))
	list("Nodes", i.GetNodes(), int(i.GetNodeCount()))
	list("Teams", i.GetTeams(), len(i.GetTeams()))
	if i.GpuHoursLost != nil {
		lines = append(lines, fmt.Sprintf("GPU-hours lost: %.1f", i.GetGpuHoursLost()))
	}
	lines = append(lines, "For more: muster incidents describe "+i.GetId())
	for n, line := range lines {
		lines[n] = chatEscaper.Replace(command.Printable(line))
	}
	return strings.Join(lines, "\n")
}
