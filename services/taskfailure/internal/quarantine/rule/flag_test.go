package rule

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/muster/services/internal/model/failure"
)

func TestWhatFlagsANode(t *testing.T) {
	thresholds := Thresholds{Within: 10 * time.Second, Dropouts: 3, Workflows: 5}
	// A word is a second: a fault, a success, a refusal, nothing, or a failure of TEAM=IMAGE.
	for story, want := range map[string]string{
		"fault fault fault":                 "dropped out 3 times",
		"fault ok fault ok fault":           "dropped out 3 times",
		"fault - - - - - - - - fault fault": "",
		"a=x a=x a=x a=x a=x":               "",
		"a=x:1 a=x:2 a=x:3 a=x:4 a=x@sum":   "",
		"a=x b=y a=x b=y a=x":               "",
		"a=x b=x c=x":                       "",
		"a=x b=x c=x a=x a=x":               "failed 5 different workflows",
		"a=h:5000/x a=h:5000/y a=z a=z a=z": "failed 5 different workflows",
		"a=x b=x ok c=x a=x b=x":            "",
		"a=x b=x c=x a=x a=x ok":            "failed 5 different workflows",
		"a=x b=x - - - - - - - c=x a=x b=x": "",
		"= = = = =":                         "",
		"no no no no no":                    "failed 5 different workflows",
	} {
		var history []Event
		for i, word := range strings.Fields(story) {
			e := Event{
				At:        time.Date(2026, 1, 1, 0, 0, i, 0, time.UTC),
				Fault:     word == "fault",
				Succeeded: word == "ok",
				Counts:    failure.IfWidespread,
				Workflow:  fmt.Sprint(i),
			}
			e.Team, e.Image, _ = strings.Cut(word, "=")
			if word == "no" {
				e.Counts = failure.Always
			}
			if word != "-" {
				history = append(history, e)
			}
		}
		if at, reason := thresholds.LastMet(history); !strings.HasPrefix(reason, want) || at.IsZero() != (want == "") {
			t.Errorf("%s: got %q, want %q", story, reason, want)
		}
	}
}
