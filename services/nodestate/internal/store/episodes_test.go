package store_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/nodestate/internal/rule"
	"example.com/muster/services/nodestate/internal/store"
)

// A state is a node's at some second: ready, unready, cordoned, short of a GPU, under pressure, or deleted.
type state struct {
	At   int
	Kind string
}

func (s state) report(backend string) report.Report {
	body := &operatorpb.UpdateNodeBody{
		Hostname: "n", Available: s.Kind != "cordoned", Conditions: []string{"Ready"}, Delete: s.Kind == "deleted",
		AllocatableFields: map[string]string{"nvidia.com/gpu": "8"},
	}
	switch s.Kind {
	case "unready":
		body.Available, body.Conditions = false, nil
	case "cordoned":
		body.Taints = []*operatorpb.Taint{{Key: fleet.CordonTaint}}
	case "short":
		body.AllocatableFields["nvidia.com/gpu"] = "7"
	case "pressure":
		body.Conditions = append(body.Conditions, "DiskPressure")
	}
	return nodeReport(backend, s.At, body)
}

// episodesRead are those that a reader of node-changes is left with.
func episodesRead(t ownertest.T, tables *ownertest.Tables) map[timeline.EpisodeKey]timeline.Episode {
	read := map[timeline.EpisodeKey]timeline.Episode{}
	for _, change := range published(t, tables) {
		for _, e := range xslices.Map(change.GetEpisodes(), timeline.EpisodeOf) {
			if read[e.Key()] = e; e.Withdrawn {
				delete(read, e.Key())
			}
		}
	}
	return read
}

func TestAnyOrderGivesTheSameEpisodes(t *testing.T) {
	tables := newTables(t)
	rapid.Check(t, func(t *rapid.T) {
		// Only the ends of a run of like reports are kept, so in any order no more than two may be alike.
		kinds := rapid.Permutation([]string{"ready", "ready", "unready", "unready", "cordoned", "cordoned", "short", "pressure", "deleted", "deleted", "deleted"}).Draw(t, "kinds")
		var (
			story []state
			past  timeline.Past
		)
		for i, at := range slices.Sorted(slices.Values(ownertest.DistinctTimes(t, len(kinds)))) {
			s := state{20 * at, kinds[i]}
			description, err := rule.Describe(s.report("").Message.GetUpdateNode())
			ownertest.Must(t, err)
			if s.Kind == "deleted" {
				description.Facts = timeline.Facts{Removal: fleet.RemovedByDelete}
			}
			story, past.Phases = append(story, s), append(past.Phases, timeline.Phase{At: ownertest.At(s.At), Facts: description.Facts})
		}
		past.Phases = slices.CompactFunc(past.Phases, func(a, b timeline.Phase) bool { return a.Facts == b.Facts })
		want := map[timeline.EpisodeKey]timeline.Episode{}
		episodes, _ := timeline.Checkpoint{}.Follow(past)
		for _, e := range episodes {
			want[e.Key()] = e
		}
		backend := ownertest.NewBackend()
		for _, batch := range ownertest.Deliver(t, story) {
			tables.Send(t, xslices.Map(batch, func(s state) report.Report { return s.report(backend) })...)
		}
		ownertest.Expect(t, "episodes", want, episodesRead(t, tables))
	})
}

func TestMustersCordonMakesADeparturePlanned(t *testing.T) {
	tables := newTables(t)
	now := ownertest.Seconds(time.Now())
	tables.Send(t, state{now - 10, "ready"}.report("b"), state{now + 20, "unready"}.report("b"))
	// The report from a clock that runs ahead has come before the cordon, but is dated after it.
	ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) error {
		_, err := store.Decide(t.Context(), tx, fleet.NodeKey{Backend: "b", Hostname: "n"}, rule.Decision{Cordon: rule.Cordon{Reason: "fan"}})
		return err
	}))
	tables.Send(t, state{now + 30, "deleted"}.report("b"))
	ownertest.Expect(t, "episodes", []string{"planned deleted"},
		xslices.Map(slices.Collect(maps.Values(episodesRead(t, tables))), func(e timeline.Episode) string { return e.Kind + " " + e.Removal }))
}

func TestANodesEarlierPhasesAreNotReadAgain(t *testing.T) {
	tables := newTables(t)
	const flaps = 1200
	var reports []report.Report
	for i := range flaps {
		reports = append(reports, state{2 * i, "ready"}.report("b"), state{2*i + 1, "unready"}.report("b"))
	}
	tables.Send(t, reports...)
	_, err := tables.DB.Exec(t.Context(), `UPDATE nodestate.phases SET facts = '"unreadable"' WHERE began_at < $1`, ownertest.At(2*flaps-1))
	ownertest.Must(t, err)
	tables.Send(t, state{2 * flaps, "ready"}.report("b"))
	var recovered int
	for _, e := range episodesRead(t, tables) {
		if !e.RecoveredAt.IsZero() {
			recovered++
		}
	}
	ownertest.Expect(t, "episodes that are over", flaps, recovered)
}
