package nodes_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodes"
	"example.com/muster/services/nodestate/internal/nodestatetest"
)

// A sample is a report of so many GPUs, or with none a delete.
type sample struct{ At, GPUs int }

func (s sample) report(backend string) report.Report {
	return nodestatetest.Report(backend, s.At, &operatorpb.UpdateNodeBody{
		Hostname:          "n",
		Available:         true,
		Delete:            s.GPUs == 0,
		LabelFields:       map[string]string{"noise": strconv.Itoa(s.At % 2)},
		AllocatableFields: map[string]string{resources.NvidiaGPU: strconv.Itoa(s.GPUs)},
	})
}

func phasesOf(t ownertest.T, tables *nodestatetest.Tables, backend string) []sample {
	t.Helper()
	req := &musterv1.ListTimelinesRequest{ChangedSince: timestamppb.New(time.Unix(0, 0)), AfterBackend: backend}
	page, err := tables.Nodes.ListTimelines(t.Context(), req)
	ownertest.Must(t, err)
	var past timeline.Past
	ownertest.Must(t, json.Unmarshal(page.GetTimelines()[0].GetPast(), &past))
	return xslices.Map(past.Phases, func(p timeline.Phase) sample {
		return sample{ownertest.Seconds(p.At), int(p.Allocatable / resources.WholeGPU)}
	})
}

func TestLateReportsTakeTheirPlaceAmongPhases(t *testing.T) {
	tables := nodestatetest.New(t)
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		shuffled := rapid.Bool().Draw(t, "shuffled")
		// Only the ends of a phase are kept, so in any order no more than two may be alike.
		counts := rapid.Permutation([]int{0, 0, 0, 0, 1, 1, 2, 2, 3, 3}).Draw(t, "gpus")
		var story []sample
		for i, at := range slices.Sorted(slices.Values(ownertest.DistinctTimes(t, len(counts)))) {
			story = append(story, sample{at, counts[i]})
			if !shuffled {
				story[i].GPUs = min(counts[i], 2)
			}
		}
		batches := ownertest.Deliver(t, story)
		if !shuffled {
			batches = append(slices.Collect(slices.Chunk(story, 2)), batches...)
		}
		for _, batch := range batches {
			tables.Send(t, xslices.Map(batch, func(s sample) report.Report { return s.report(backend) })...)
		}
		want := slices.CompactFunc(slices.Clone(story), func(a, b sample) bool { return a.GPUs == b.GPUs && a.GPUs > 0 })
		ownertest.Expect(t, "phases", want, phasesOf(t, tables, backend))
	})
}

func TestALateReportSplitsAPhaseUntilItsLastReport(t *testing.T) {
	tables := nodestatetest.New(t)
	for _, s := range []sample{{1, 8}, {3, 8}, {5, 8}, {2, 7}} {
		tables.Send(t, s.report("b"))
	}
	ownertest.Expect(t, "phases", []sample{{1, 8}, {2, 7}, {5, 8}}, phasesOf(t, tables, "b"))
}

func TestExistingNodesAreListedWithoutTheirPast(t *testing.T) {
	tables := nodestatetest.New(t)
	tables.Send(t, sample{1, 8}.report("a"), sample{1, 8}.report("b"), sample{1, 0}.report("c"))
	page, err := tables.Nodes.ListTimelines(t.Context(), &musterv1.ListTimelinesRequest{AfterBackend: "a", AfterHostname: "n"})
	ownertest.Must(t, err)
	listed := xslices.Map(page.GetTimelines(), func(l *musterv1.Timeline) string {
		return fmt.Sprintf("%s/%s %v %q", l.GetBackend(), l.GetHostname(), l.GetExists(), l.GetPast())
	})
	ownertest.Expect(t, "timelines", []string{`b/n true ""`}, listed)
}

// prune runs all the steps of the chore.
func prune(t *testing.T, tables *nodestatetest.Tables, keepEnded, keepHistory time.Duration) {
	t.Helper()
	step := owner.Prune(keepEnded, nodes.Sweeps(keepHistory))
	for cursor := []string{}; cursor != nil; {
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			cursor, err = step(t.Context(), tx, cursor)
			return err
		}))
	}
}

func TestPruningKeepsThePhaseThatANodeIsIn(t *testing.T) {
	tables := nodestatetest.New(t)
	longAgo := ownertest.Seconds(time.Now().Add(-500 * timeline.Day))
	for backend, last := range map[string]int{"stays": 7, "left": 0} {
		tables.Send(t, sample{longAgo, 8}.report(backend), sample{longAgo + 1, last}.report(backend))
	}
	_, err := tables.DB.Exec(t.Context(), `UPDATE nodestate.phases SET recorded_at = began_at`)
	ownertest.Must(t, err)
	prune(t, tables, 30*timeline.Day, 400*timeline.Day)
	kept, err := database.Values[string](t.Context(), tables.DB, `
		SELECT backend || ' ' || (facts ->> 'allocatable') FROM nodestate.v1_node_phases`)
	ownertest.Must(t, err)
	ownertest.Expect(t, "phases", "[stays 7000]", fmt.Sprint(kept))
}
