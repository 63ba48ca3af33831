package rule

import (
	"fmt"
	"testing"
	"time"
)

func TestWhatAWebhookIsTold(t *testing.T) {
	var sent Sent
	one := []string{"a"}
	two := []string{"a", "b"}
	for i, step := range []struct {
		now  Impact
		want string
	}{
		{Impact{Nodes: one, Resolved: true}, "{incident.opened [] []}"},
		{Impact{Nodes: one, Resolved: true}, "{incident.resolved [] []}"},
		{Impact{Nodes: one, Resolved: true}, "{ [] []}"},
		{Impact{Nodes: one}, "{incident.updated [] []}"},
		{Impact{Nodes: two}, "{incident.updated [b] []}"},
		{Impact{Nodes: one}, "{ [] []}"},
		{Impact{Nodes: two, Teams: one, Resolved: true}, "{incident.updated [] [a]}"},
		{Impact{Nodes: two, Teams: one, Resolved: true}, "{incident.resolved [] []}"},
		{Impact{Nodes: two, Teams: two, Resolved: true}, "{incident.resolved [] [b]}"},
	} {
		var message Message
		message, sent = sent.Next(step.now)
		if fmt.Sprint(message) != step.want {
			t.Errorf("step %d: got %v, want %s", i, message, step.want)
		}
	}
}

func TestMessagesAboutOneIncidentSlowDown(t *testing.T) {
	for messages, want := range map[int]time.Duration{1: 30 * time.Second, 3: 2 * time.Minute, 500: maxDelay} {
		if got := (Sent{Messages: messages}).Delay(30 * time.Second); got != want {
			t.Errorf("after %d messages: got %s, want %s", messages, got, want)
		}
	}
}
