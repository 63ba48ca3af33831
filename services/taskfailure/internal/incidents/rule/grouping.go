// Package rule says which failures make up one incident. It knows nothing of Kafka or SQL.
package rule

import "time"

// Grouping says which failures come together.
type Grouping struct {
	// Window is the longest gap between neighbours in one incident.
	Window time.Duration
	// Longest keeps a backend that is never quiet from having one endless incident, which webhooks would hear of only once.
	Longest time.Duration
}

// A Member is a failure that belongs in an incident.
type Member struct {
	ID int64
	At time.Time
	// Name tells it from the backend's other failures at that time.
	Name string
	// Incident is the one that it has been in, if any.
	Incident string
}

// A Group is the members of one incident.
type Group struct {
	// ID is empty if the incident is new.
	ID      string
	Members []Member
	// Absorbs are the incidents that have become part of this one.
	Absorbs []string
}

// Group cuts members, given in time order, into incidents. Their times alone decide the cuts. An
// id stays with the earliest member that had it, so it survives growth, merging and splitting.
func (g Grouping) Group(members []Member) []Group {
	var groups []Group
	taken := map[string]bool{"": true}
	for i, m := range members {
		if i == 0 || !g.fits(groups[len(groups)-1], m) {
			groups = append(groups, Group{})
		}
		group := &groups[len(groups)-1]
		group.Members = append(group.Members, m)
		if group.ID == "" && !taken[m.Incident] {
			group.ID = m.Incident
			taken[m.Incident] = true
		}
	}
	for i, group := range groups {
		for _, m := range group.Members {
			if !taken[m.Incident] {
				groups[i].Absorbs = append(groups[i].Absorbs, m.Incident)
				taken[m.Incident] = true
			}
		}
	}
	return groups
}

func (g Grouping) fits(group Group, next Member) bool {
	first := group.Members[0]
	last := group.Members[len(group.Members)-1]
	return next.At.Sub(last.At) <= g.Window && next.At.Sub(first.At) <= g.Longest
}
