package store_test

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
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/store"
)

// A showing is a report of so many GPUs, or with none a delete.
type showing struct{ At, GPUs int }

func (s showing) report(backend string) report.Report {
	return nodeReport(backend, s.At, &operatorpb.UpdateNodeBody{
		Hostname: "n", Available: true, Delete: s.GPUs == 0, LabelFields: map[string]string{"noise": strconv.Itoa(s.At % 2)},
		AllocatableFields: map[string]string{"nvidia.com/gpu": strconv.Itoa(s.GPUs)},
	})
}

func phasesOf(t ownertest.T, tables *ownertest.Tables, backend string) []showing {
	t.Helper()
	page, err := store.Timelines(t.Context(), tables.DB, &musterv1.ListTimelinesRequest{ChangedSince: timestamppb.New(time.Unix(0, 0)), AfterBackend: backend})
	ownertest.Must(t, err)
	var past timeline.Past
	ownertest.Must(t, json.Unmarshal(page.GetTimelines()[0].GetPast(), &past))
	return xslices.Map(past.Phases, func(p timeline.Phase) showing { return showing{ownertest.Seconds(p.At), int(p.Allocatable / 1000)} })
}

func TestLateReportsTakeTheirPlaceAmongPhases(t *testing.T) {
	tables := newTables(t)
	rapid.Check(t, func(t *rapid.T) {
		backend, shuffled := ownertest.NewBackend(), rapid.Bool().Draw(t, "shuffled")
		// Only the ends of a run of like reports are kept, so in any order no more than two may be alike.
		counts := rapid.Permutation([]int{0, 0, 0, 0, 1, 1, 2, 2, 3, 3}).Draw(t, "gpus")
		var story []showing
		for i, at := range slices.Sorted(slices.Values(ownertest.DistinctTimes(t, len(counts)))) {
			if story = append(story, showing{at, counts[i]}); !shuffled {
				story[i].GPUs = min(counts[i], 2)
			}
		}
		batches := ownertest.Deliver(t, story)
		if !shuffled {
			batches = append(slices.Collect(slices.Chunk(story, 2)), batches...)
		}
		for _, batch := range batches {
			tables.Send(t, xslices.Map(batch, func(s showing) report.Report { return s.report(backend) })...)
		}
		want := slices.CompactFunc(slices.Clone(story), func(a, b showing) bool { return a.GPUs == b.GPUs && a.GPUs > 0 })
		ownertest.Expect(t, "phases", want, phasesOf(t, tables, backend))
	})
}

func TestALateReportSplitsARunUntilItsLastReport(t *testing.T) {
	tables := newTables(t)
	for _, s := range []showing{{1, 8}, {3, 8}, {5, 8}, {2, 7}} {
		tables.Send(t, s.report("b"))
	}
	ownertest.Expect(t, "phases", []showing{{1, 8}, {2, 7}, {5, 8}}, phasesOf(t, tables, "b"))
}

func TestPruningKeepsThePhaseThatANodeIsIn(t *testing.T) {
	tables := newTables(t)
	longAgo := ownertest.Seconds(time.Now().Add(-500 * timeline.Day))
	for backend, last := range map[string]int{"stays": 7, "left": 0} {
		tables.Send(t, showing{longAgo, 8}.report(backend), showing{longAgo + 1, last}.report(backend))
	}
	_, err := tables.DB.Exec(t.Context(), `UPDATE nodestate.phases SET recorded_at = began_at`)
	ownertest.Must(t, err)
	prune := owner.Prune(30*timeline.Day, store.Sweeps(400*timeline.Day))
	for cursor := []string{}; cursor != nil; {
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			cursor, err = prune(t.Context(), tx, cursor)
			return err
		}))
	}
	kept, err := database.Values[string](t.Context(), tables.DB, `SELECT backend || ' ' || (facts ->> 'allocatable') FROM nodestate.v1_node_phases`)
	ownertest.Must(t, err)
	ownertest.Expect(t, "phases", "[stays 7000]", fmt.Sprint(kept))
}
