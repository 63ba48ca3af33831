package capacity_test

import (
	"fmt"
	"strings"
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/internal/model/fleet"
)

const (
	leaf  = "network.topology.nvidia.com/leaf"
	spine = "network.topology.nvidia.com/spine"
)

// fabric has a free node for each of its words. The word "a1" is in spine a and leaf a1, and "-" is in neither.
// A "!" flags the node.
func fabric(t *testing.T, model, words string) (nodes []capacity.Node) {
	t.Helper()
	for _, word := range strings.Fields(words) {
		n := node(t, fleet.NodeAvailable, "gpu=8 cpu=1", "", "")
		n.GPUModel = model
		word, n.Flagged = strings.CutSuffix(word, "!")
		if word != "-" {
			n.Labels = map[string]string{spine: word[:1], leaf: word}
		}
		nodes = append(nodes, n)
	}
	return nodes
}

func describe(places ...*musterv1.FitPlace) string {
	var described []string
	for _, p := range places {
		described = append(described, fmt.Sprint(p.GetGpuModel(), ":", strings.TrimPrefix(p.GetDomain(), "network.topology.nvidia.com/"), ":", p.GetTasks()))
	}
	return strings.Join(described, " ")
}

func TestWhereAGangFits(t *testing.T) {
	nodes := append(fabric(t, "H", "a1 a1 a1 a2 b1 b2 c1 c1! -"), fabric(t, "L", "a3 -")...)
	for _, c := range []struct {
		request, label string
		replicas       int
		want           string
	}{
		{"gpu=8", "", 2, "H:leaf=a1:3 H:spine=b:2 L::2"},
		{"gpu=8", spine, 2, "H:spine=a:4 H:spine=b:2"},
		{"gpu=8", "", 8, "H::8"},
		{"gpu=8", "", 9, "H::9"},
		{"gpu=8", "", 10, "at most H::9"},
		{"gpu=8", spine, 5, "at most H:spine=a:4"},
		{"cpu=1", spine, 5, ":spine=a:5"},
	} {
		shape, err := capacity.ParseShape(amounts(c.request))
		expect(t, "error", err, nil)
		resp := shape.FitGang(each(nodes...), c.label, c.replicas)
		got := describe(resp.GetPlaces()...)
		if resp.GetRoomiest() != nil {
			got += "at most " + describe(resp.GetRoomiest())
		}
		expect(t, fmt.Sprint(c), got, c.want)
	}
}

func TestFitAndCapacityByALabel(t *testing.T) {
	nodes := fabric(t, "H", "b1 a1 a2! -")
	shape, err := capacity.ParseShape(amounts("gpu=4"))
	expect(t, "error", err, nil)
	expect(t, "the places", describe(shape.Fit(each(nodes...), spine).GetPlaces()...), "H:spine=a:4 H:spine=b:2 H::2")
	expect(t, "what a gang leaves out", shape.FitGang(each(nodes...), spine, 2).GetExcluded(), map[string]int32{"flagged": 1, "without the label": 1})

	grouping, err := capacity.GroupBy([]string{"label:" + spine, "label:absent"})
	expect(t, "error", err, nil)
	var free []string
	for _, g := range capacity.Sum(each(nodes...), grouping).GetGroups() {
		free = append(free, fmt.Sprint(g.GetLabels()[spine], g.GetLabels()["absent"], ":", g.GetGpus().GetFree()))
	}
	expect(t, "the free GPUs", free, []string{":8", "a:16", "b:8"})

	for _, names := range [][]string{{"label:"}, {"label:a b"}, {spine}, strings.Fields(strings.Repeat("label:a ", 9))} {
		if _, err := capacity.GroupBy(names); err == nil {
			t.Errorf("%q is accepted", names)
		}
	}
}
