package rule

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestHowFailuresAreGrouped(t *testing.T) {
	origin := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(second int64, incident string) Member {
		return Member{ID: second, At: origin.Add(time.Duration(second) * time.Second), Incident: incident}
	}
	grouping := Grouping{Window: 10 * time.Second, Longest: 20 * time.Second}
	for name, c := range map[string]struct {
		members []Member
		// Each group is its id, its members' seconds, and the ids that it absorbs.
		want []string
	}{
		"a gap over the window cuts":   {[]Member{at(0, ""), at(10, ""), at(21, "")}, []string{"[0 10][]", "[21][]"}},
		"a long incident is cut":       {[]Member{at(0, ""), at(10, ""), at(20, ""), at(21, "")}, []string{"[0 10 20][]", "[21][]"}},
		"an earlier failure joins":     {[]Member{at(0, ""), at(5, "a")}, []string{"a[0 5][]"}},
		"a merge keeps the earlier id": {[]Member{at(0, "a"), at(8, ""), at(16, "b")}, []string{"a[0 8 16][b]"}},
		"a split's first part has it":  {[]Member{at(0, "a"), at(16, "a")}, []string{"a[0][]", "[16][]"}},
	} {
		var got []string
		for _, group := range grouping.Group(c.members) {
			var seconds []int64
			for _, m := range group.Members {
				seconds = append(seconds, m.ID)
			}
			got = append(got, fmt.Sprintf("%s%v%v", group.ID, seconds, group.Absorbs))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
