package replay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPodsArePlacedFirstFitByDevice(t *testing.T) {
	stories, gpusUsed := map[string]string{}, map[string]string{}
	for _, msg := range messagesOf(t, sample(t, "pods.csv"), sample(t, "nodes.csv")) {
		if pod := msg.GetUpdatePod(); pod != nil {
			stories[pod.GetPodName()] += pod.GetStatus() + "@" + pod.GetNode() + " "
		}
		if usage := msg.GetUpdateNodeUsage(); usage != nil {
			gpusUsed[usage.GetHostname()] += usage.GetUsageFields()["nvidia.com/gpu"] + " "
		}
	}
	if diff := cmp.Diff(map[string]string{
		"share-a": "SCHEDULING@ RUNNING@small COMPLETED@small ",
		"share-b": "SCHEDULING@ RUNNING@small FAILED@small ",
		"share-c": "SCHEDULING@ RUNNING@large COMPLETED@large ", // small has 0.8 free, but on two devices
		"picky":   "SCHEDULING@ RUNNING@large ",
		"waiting": "SCHEDULING@ FAILED_CANCELED@ ",
		"instant": "SCHEDULING@ RUNNING@small COMPLETED@small ",
		"huge":    "SCHEDULING@ RUNNING@ FAILED@ ",
		"heir":    "SCHEDULING@ RUNNING@small COMPLETED@small ", // takes what is freed in the same second
	}, stories); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[string]string{
		"small": "0 600m 1200m 1200m 1200m 600m 0 2 0 ", "large": "0 600m 700m 100m ", "plain": "0 ",
	}, gpusUsed); diff != "" {
		t.Error(diff)
	}
}

func TestFaultsBecomeRemovalsAndReturns(t *testing.T) {
	var got []string
	for _, msg := range messagesOf(t, sample(t, "faults.json")) {
		got = append(got, fmt.Sprint(msg.GetTimestamp(), " ", msg.GetUpdateNode().GetHostname(), " ", msg.GetUpdateNode().GetDelete()))
	}
	if diff := cmp.Diff([]string{
		"2025-01-06T23:59:59 a false",
		"2025-01-06T23:59:59.000001 b false",
		"2025-01-07T00:00:00 a true",
		"2025-01-08T12:00:00 b true",
		"2025-01-08T12:00:00.000001 b false",
		"2025-01-10T00:00:00 a false",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestPodsOnAFaultyNodeAreLeftForMusterToFail(t *testing.T) {
	faults := `[{"node_id":"small","event_time":0,"event_type":"fault_start"},{"node_id":"small","event_time":0.05,"event_type":"fault_end"}]`
	removed := false
	for _, msg := range messagesOf(t, sample(t, "nodes.csv"), sample(t, "pods.csv"), faults) {
		removed = removed || msg.GetUpdateNode().GetDelete()
		if removed && msg.GetUpdatePod().GetNode() == "small" {
			t.Errorf("a report from the missing node: %v", msg)
		}
	}
	if !removed {
		t.Error("the node was not removed")
	}
}

func TestAttemptsBelongToTheirList(t *testing.T) {
	pods := sample(t, "pods.csv")
	sum := newSummary()
	for i, list := range []string{pods, strings.ReplaceAll(pods, ",", ";"), strings.Replace(pods, "A10|", "", 1)} {
		for _, msg := range messagesOf(t, list) {
			sum.accept(msg)
		}
		if want := []int{8, 8, 16}[i]; len(sum.attempts) != want {
			t.Errorf("%d attempts after replay %d, want %d", len(sum.attempts), i+1, want)
		}
	}
}
