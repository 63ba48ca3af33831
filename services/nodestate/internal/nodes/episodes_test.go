package nodes_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/nodestate/internal/nodes/rule"
	"example.com/muster/services/nodestate/internal/nodestatetest"
)

// A state is a node's at some second: ready, unready, cordoned, short of a GPU, under pressure, or deleted.
type state struct {
	At   int
	Kind string
}

func (s state) report(backend string) report.Report {
	body := &operatorpb.UpdateNodeBody{
		Hostname:          "n",
		Available:         s.Kind != "cordoned",
		Conditions:        []string{"Ready"},
		Delete:            s.Kind == "deleted",
		AllocatableFields: map[string]string{resources.NvidiaGPU: "8"},
	}
	switch s.Kind {
	case "unready":
		body.Available = false
		body.Conditions = nil
	case "cordoned":
		body.Taints = []*operatorpb.Taint{{Key: fleet.CordonTaint}}
	case "short":
		body.AllocatableFields[resources.NvidiaGPU] = "7"
	case "pressure":
		body.Conditions = append(body.Conditions, "DiskPressure")
	}
	return nodestatetest.Report(backend, s.At, body)
}

// episodesRead are those that a reader of node-changes is left with.
func episodesRead(t ownertest.T, tables *nodestatetest.Tables) map[timeline.EpisodeKey]timeline.Episode {
	read := map[timeline.EpisodeKey]timeline.Episode{}
	for _, change := range published(t, tables) {
		for _, e := range xslices.Map(change.GetEpisodes(), timeline.EpisodeOf) {
			read[e.Key()] = e
			if e.Withdrawn {
				delete(read, e.Key())
			}
		}
	}
	return read
}

func TestAnyOrderGivesTheSameEpisodes(t *testing.T) {
	tables := nodestatetest.New(t)
	rapid.Check(t, func(t *rapid.T) {
		// Only the ends of a phase are kept, so in any order no more than two may be alike.
		kinds := rapid.Permutation([]string{
			"ready", "ready", "unready", "unready", "cordoned", "cordoned", "short", "pressure", "deleted", "deleted", "deleted",
		}).Draw(t, "kinds")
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
			story = append(story, s)
			past.Phases = append(past.Phases, timeline.Phase{At: ownertest.At(s.At), Facts: description.Facts})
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
	tables := nodestatetest.New(t)
	now := ownertest.Seconds(time.Now())
	tables.Send(t, state{now - 10, "ready"}.report("b"), state{now + 20, "unready"}.report("b"))
	// The report from a clock that runs ahead has come before the cordon, but is dated after it.
	_, err := tables.Nodes.CordonNode(t.Context(), &musterv1.CordonNodeRequest{Backend: "b", Hostname: "n", Reason: "fan"})
	ownertest.Must(t, err)
	tables.Send(t, state{now + 30, "deleted"}.report("b"))
	var episodes []string
	for _, e := range episodesRead(t, tables) {
		episodes = append(episodes, e.Kind+" "+e.Removal)
	}
	ownertest.Expect(t, "episodes", []string{"planned deleted"}, episodes)
}

func TestANodesEarlierPhasesAreNotReadAgain(t *testing.T) {
	tables := nodestatetest.New(t)
	const flaps = 1200
	var reports []report.Report
	for i := range flaps {
		reports = append(reports, state{2 * i, "ready"}.report("b"), state{2*i + 1, "unready"}.report("b"))
	}
	tables.Send(t, reports...)
	_, err := tables.DB.Exec(t.Context(), `
		UPDATE nodestate.phases SET facts = '"unreadable"' WHERE began_at < $1`, ownertest.At(2*flaps-1))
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
