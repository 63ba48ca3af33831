package rule

import (
	"fmt"
	"strings"
	"time"

	"example.com/muster/services/internal/model/failure"
)

// widespread is how many teams or images must fail on a node before that points at the node.
const widespread = 3

// Flagging says when a node is flagged.
type Flagging struct {
	// Within is how far back failures count.
	Within              time.Duration
	Dropouts, Workflows int
}

// A Mark is something on a node's record: a fault, a task's failure, or a task's success.
type Mark struct {
	At               time.Time
	Fault, Succeeded bool
	// The rest is for a failure.
	Counts                failure.When
	Workflow, Team, Image string
}

// A tally counts the marks that have each value.
type tally map[string]int

func (t tally) add(value string, n int) {
	if t[value] += n; t[value] == 0 || value == "" {
		delete(t, value)
	}
}

// A streak is a node's failures since its last success.
type streak struct {
	marks []Mark
	// byNode holds the workflows that the node itself has failed. The teams and images are those of the others.
	workflows, byNode, teams, images tally
}

func newStreak() *streak { return &streak{nil, tally{}, tally{}, tally{}, tally{}} }

func (s *streak) count(m Mark, n int) {
	if s.workflows.add(m.Workflow, n); m.Counts == failure.Always {
		s.byNode.add(m.Workflow, n)
		return
	}
	s.teams.add(m.Team, n)
	s.images.add(repositoryOf(m.Image), n)
}

// repositoryOf drops an image's tag, as someone who is hunting a bug builds one after another.
func repositoryOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon]
	}
	return image
}

// Review goes through a node's marks, given in time order. It returns the last moment at which they
// called for a flag, and why, or a zero time if they never did.
func (f Flagging) Review(marks []Mark) (at time.Time, reason string) {
	var faults []time.Time
	failing, within := newStreak(), fmt.Sprintf("%gh", f.Within.Hours())
	for _, m := range marks {
		switch cutoff := m.At.Add(-f.Within); {
		case m.Succeeded:
			failing = newStreak()
		case m.Fault:
			for faults = append(faults, m.At); !faults[0].After(cutoff); {
				faults = faults[1:]
			}
			if len(faults) >= f.Dropouts {
				at, reason = m.At, fmt.Sprintf("dropped out %d times within %s", len(faults), within)
			}
		default:
			failing.count(m, 1)
			for failing.marks = append(failing.marks, m); !failing.marks[0].At.After(cutoff); failing.marks = failing.marks[1:] {
				failing.count(failing.marks[0], -1)
			}
			pointsAtNode := len(failing.byNode) >= f.Workflows || max(len(failing.teams), len(failing.images)) >= widespread
			if len(failing.workflows) >= f.Workflows && pointsAtNode {
				at, reason = m.At, fmt.Sprintf("failed %d different workflows within %s, with no success in between", len(failing.workflows), within)
			}
		}
	}
	return at, reason
}
