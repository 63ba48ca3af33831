package rule

import (
	"slices"
	"time"
)

// Types of message.
const (
	Opened    = "incident.opened"
	Updated   = "incident.updated"
	Resolved  = "incident.resolved"
	Withdrawn = "incident.withdrawn"
)

// longestQuiet is where the wait between messages about one incident stops doubling.
const longestQuiet = 15 * time.Minute

// An Extent is what is worth a message when it changes: who an incident has hit, and whether it is over.
type Extent struct {
	Nodes, Teams []string
	Resolved     bool
}

// Told is what one webhook has been told of one incident.
type Told struct {
	Extent
	Messages int
}

// News is a message that is called for.
type News struct {
	// Type is empty if there is none.
	Type               string
	NewNodes, NewTeams []string
}

// Next says what a webhook is to be told now, and what it will then have been told. An incident
// that is already over is still opened, and one that has grown says so, before it is resolved.
func (t Told) Next(now Extent) (News, Told) {
	news := News{NewNodes: without(now.Nodes, t.Nodes), NewTeams: without(now.Teams, t.Teams)}
	after := Told{Extent{Nodes: slices.Concat(t.Nodes, news.NewNodes), Teams: slices.Concat(t.Teams, news.NewTeams)}, t.Messages + 1}
	switch {
	case t.Messages == 0:
		news = News{Type: Opened}
	case t.Resolved && now.Resolved && len(news.NewNodes) == 0 && len(news.NewTeams) > 0:
		// A node that is back reports the tasks that it lost. That is no reason to wake anyone again.
		news.Type, after.Resolved = Resolved, true
	case len(news.NewNodes)+len(news.NewTeams) > 0, t.Resolved && !now.Resolved:
		news.Type = Updated
	case now.Resolved && !t.Resolved:
		news.Type, after.Resolved = Resolved, true
	default:
		return News{}, t
	}
	return news, after
}

// Quiet is how long after its last message a webhook gets no other about the incident.
func (t Told) Quiet(first time.Duration) time.Duration {
	return min(min(first, longestQuiet)<<min(max(t.Messages-1, 0), 20), longestQuiet)
}

func without(names, known []string) []string {
	sorted := slices.Sorted(slices.Values(known))
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found
	})
}
