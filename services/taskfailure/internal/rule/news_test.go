package rule

import (
	"fmt"
	"testing"
	"time"
)

func TestWhatAWebhookIsTold(t *testing.T) {
	var told Told
	one, two := []string{"a"}, []string{"a", "b"}
	for i, step := range []struct {
		now  Extent
		want string
	}{
		{Extent{Nodes: one, Resolved: true}, "{incident.opened [] []}"},
		{Extent{Nodes: one, Resolved: true}, "{incident.resolved [] []}"},
		{Extent{Nodes: one, Resolved: true}, "{ [] []}"},
		{Extent{Nodes: one}, "{incident.updated [] []}"},
		{Extent{Nodes: two}, "{incident.updated [b] []}"},
		{Extent{Nodes: one}, "{ [] []}"},
		{Extent{Nodes: two, Teams: one, Resolved: true}, "{incident.updated [] [a]}"},
		{Extent{Nodes: two, Teams: one, Resolved: true}, "{incident.resolved [] []}"},
		{Extent{Nodes: two, Teams: two, Resolved: true}, "{incident.resolved [] [b]}"},
	} {
		var news News
		if news, told = told.Next(step.now); fmt.Sprint(news) != step.want {
			t.Errorf("step %d: got %v, want %s", i, news, step.want)
		}
	}
}

func TestMessagesAboutOneIncidentSlowDown(t *testing.T) {
	for messages, want := range map[int]time.Duration{1: 30 * time.Second, 3: 2 * time.Minute, 500: longestQuiet} {
		if got := (Told{Messages: messages}).Quiet(30 * time.Second); got != want {
			t.Errorf("after %d messages: got %s, want %s", messages, got, want)
		}
	}
}
