package registry

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestEntriesDoNotClashAndNameOnlyWhatExists(t *testing.T) {
	taken := map[string]string{}
	for _, s := range Services {
		for _, own := range []string{"name " + s.Name, "role " + s.Role(), "address " + s.GRPCAddr, "address " + s.HTTPAddr} {
			if other, clash := taken[own]; clash && own != "role " && own != "address " {
				t.Errorf("%s and %s both have the %s", other, s.Name, own)
			}
			taken[own] = s.Name
		}
		if s.IsConsumer() && !s.IsOwner() {
			t.Errorf("%s reads topics, so it needs a schema for its positions", s.Name)
		}
		for _, topic := range s.Reads {
			if !slices.Contains(Topics, topic) {
				t.Errorf("%s reads %s, which is not in Topics and so is never created", s.Name, topic)
			}
		}
		for _, peer := range s.Calls {
			if Get(peer).GRPCAddr == "" {
				t.Errorf("%s calls %s, which serves no RPCs", s.Name, peer)
			}
		}
	}
}

func TestTheArchitecturesDiagramShowsEveryCall(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	var drawn, calls []string
	for _, arrow := range regexp.MustCompile(`(\S+) -->\|.*\| (\S+)`).FindAllStringSubmatch(string(page), -1) {
		drawn = append(drawn, arrow[1]+">"+arrow[2])
	}
	for _, s := range Services {
		for _, peer := range s.Calls {
			calls = append(calls, s.Name+">"+peer)
		}
	}
	if !slices.Equal(drawn, calls) {
		t.Errorf("docs/architecture.md draws the calls\n%v\nand the registry has\n%v", drawn, calls)
	}
}
