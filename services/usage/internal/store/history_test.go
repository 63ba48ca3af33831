package store_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/schema"
	"example.com/muster/services/usage/internal/store"
)

// nodeState hands out each timeline that it is given once.
type nodeState struct {
	waiting []*musterv1.Timeline
	offline []*musterv1.OfflinePeriod
}

func (n *nodeState) ListTimelines(context.Context, *musterv1.ListTimelinesRequest, ...grpc.CallOption) (*musterv1.ListTimelinesResponse, error) {
	page := &musterv1.ListTimelinesResponse{Timelines: n.waiting, AsOf: timestamppb.Now()}
	n.waiting = nil
	return page, nil
}

func (n *nodeState) ListOfflinePeriods(context.Context, *musterv1.ListOfflinePeriodsRequest, ...grpc.CallOption) (*musterv1.ListOfflinePeriodsResponse, error) {
	return &musterv1.ListOfflinePeriodsResponse{Periods: n.offline}, nil
}

type books struct {
	*ownertest.Tables
	history   store.History
	nodeState *nodeState
}

func newBooks(t *testing.T) books {
	b := books{Tables: ownertest.New(t, "usage", schema.Migrations(), store.Apply), nodeState: &nodeState{}}
	b.history = store.History{Outbox: b.Outbox, NodeState: b.nodeState, Keep: 400 * timeline.Day}
	return b
}

func (b books) write(t ownertest.T, batch consume.Batch) {
	t.Helper()
	ownertest.Must(t, b.Write(t.Context(), batch))
	_, err := b.history.Enter(t.Context())
	ownertest.Must(t, err)
}

func (b books) use(backend string, at time.Time, gpus string) consume.Batch {
	r := ownertest.Report(backend, 0, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{
		UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{Hostname: "n", UsageFields: map[string]string{"nvidia.com/gpu": gpus}},
	}})
	r.Time = at
	return consume.Batch{Reports: []report.Report{r}}
}

func (b books) tell(t ownertest.T, backend string, past timeline.Past, pools ...string) {
	t.Helper()
	encoded, err := json.Marshal(past)
	ownertest.Must(t, err)
	b.nodeState.waiting = []*musterv1.Timeline{{Backend: backend, Hostname: "n", Exists: true, Pools: pools, Past: encoded}}
	_, err = b.history.Follow(t.Context())
	ownertest.Must(t, err)
}

func (b books) finish(t ownertest.T, step owner.Step) {
	t.Helper()
	for cursor := []string{}; cursor != nil; {
		ownertest.Must(t, b.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			cursor, err = step(t.Context(), tx, cursor)
			return err
		}))
	}
}

// gpuMillis reads the views as their users would: the GPU-milliseconds of each state and team until a time.
func (b books) gpuMillis(t ownertest.T, backend string, until time.Time) map[string]int64 {
	t.Helper()
	var (
		sums   = map[string]int64{}
		name   string
		millis int64
	)
	ownertest.Must(t, database.Each(t.Context(), b.DB, `
		SELECT state, (1000 * sum(gpus * extract(epoch FROM $2 - began_at) - lag_gpu_seconds))::bigint FROM (
			SELECT backend, state, began_at, gpus, lag_gpu_seconds FROM usage.v1_gpu_steps UNION ALL TABLE usage.v1_team_gpu_steps
		) steps WHERE backend = $1 AND began_at < $2 GROUP BY state`,
		[]any{backend, until}, []any{&name, &millis}, func() error { sums[name] = millis; return nil }))
	maps.DeleteFunc(sums, func(_ string, millis int64) bool { return millis == 0 })
	return sums
}

// A happening is one thing that is said of a node with 8 GPUs, or of a task.
type happening struct {
	Tick int
	What string
	GPUs int
}

const ticks = 30

var healthy = timeline.Facts{Available: true, Capacity: 8000, Allocatable: 8000}

func pastOf(story []happening, at func(int) time.Time) (past timeline.Past) {
	for _, h := range slices.SortedFunc(maps.Keys(distinct(story)), func(a, b happening) int { return a.Tick - b.Tick }) {
		facts := healthy
		switch h.What {
		case "offers":
			facts.Allocatable = resources.MilliGPUs(1000 * h.GPUs)
		case "dies":
			facts.Available, facts.Unready = false, true
		case "leaves":
			facts = timeline.Facts{Removal: "deleted"}
		case "cordon", "uncordon":
			past.Cordons = append(past.Cordons, timeline.Cordon{At: at(h.Tick), On: h.What == "cordon"})
			continue
		default:
			continue
		}
		past.Phases = append(past.Phases, timeline.Phase{At: at(h.Tick), Facts: facts})
	}
	return past
}

func distinct(story []happening) map[happening]bool {
	set := map[happening]bool{}
	for _, h := range story {
		set[h] = true
	}
	return set
}

// taskChange runs from tick 0. Each is a correction of those before it in the story.
func taskChange(backend string, h happening, at func(int) time.Time) *musterv1.TaskChange {
	task := &musterv1.Task{
		Backend: backend, TaskUuid: "t", Team: fmt.Sprint("team ", h.GPUs%2), StartedAt: times.ToProto(at(0)),
		Requests: map[string]string{"nvidia.com/gpu": strconv.Itoa(h.GPUs)},
	}
	if h.What == "finishes" {
		task.FinishedAt = times.ToProto(at(ticks - h.Tick))
	}
	return &musterv1.TaskChange{Revision: int64(h.Tick), Task: task}
}

// gpuTicks is the model: it walks through the story a tick at a time, and counts.
func gpuTicks(story []happening, until int) map[string]int64 {
	var (
		sums                     = map[string]int64{}
		exists, dead, cordoned   bool
		offered, used, taskUntil = 0, -1, 0
		task                     happening
	)
	for tick := range ticks {
		if i := slices.IndexFunc(story, func(h happening) bool { return h.Tick == tick }); i >= 0 {
			switch h := story[i]; h.What {
			case "offers", "dies":
				exists, dead, offered = true, h.What == "dies", h.GPUs
			case "leaves":
				exists, used = false, -1
			case "uses":
				used = h.GPUs
			case "cordon", "uncordon":
				cordoned = h.What == "cordon"
			case "runs":
				task, taskUntil = h, until
			case "finishes":
				task, taskUntil = h, min(until, ticks-h.Tick)
			}
		}
		for gpu := 0; gpu < 8 && exists && tick < until; gpu++ {
			switch {
			case dead || gpu >= offered:
				sums["unavailable"]++
			case gpu < used:
				sums["requested"]++
			case cordoned:
				sums["cordoned"]++
			case used < 0:
				sums["unknown"]++
			default:
				sums["idle"]++
			}
		}
	}
	if task.GPUs > 0 {
		sums[fmt.Sprint("team ", task.GPUs%2)] = int64(task.GPUs * taskUntil)
	}
	return sums
}

func TestHistoryIsTheModelsInAnyOrderAndOnceRolledUp(t *testing.T) {
	b := newBooks(t)
	kinds := []string{"offers", "offers", "dies", "leaves", "uses", "uses", "uses", "cordon", "uncordon", "runs", "finishes"}
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		tick := rapid.SampledFrom([]time.Duration{1100 * time.Millisecond, 700 * time.Second, 3 * timeline.Day}).Draw(t, "tick")
		origin := time.Now().Add(-ticks*tick - 10*time.Minute).Truncate(time.Second)
		at := func(n int) time.Time { return origin.Add(time.Duration(n) * tick) }
		story := xslices.Map(rapid.SliceOfNDistinct(rapid.IntRange(1, ticks-1), 3, 12, rapid.ID).Draw(t, "ticks"), func(n int) happening {
			return happening{n, rapid.SampledFrom(kinds).Draw(t, "what"), rapid.IntRange(0, 8).Draw(t, "gpus")}
		})
		// Rows must not be merged across an offline period's ends, so the sums until then stay exact.
		b.nodeState.offline = []*musterv1.OfflinePeriod{{Backend: backend, StartTime: timestamppb.New(at(10)), EndTime: timestamppb.New(at(20))}}

		var heard []happening
		for _, some := range ownertest.Deliver(t, story) {
			var batch consume.Batch
			for _, h := range some {
				switch h.What {
				case "uses":
					batch.Reports = append(batch.Reports, b.use(backend, at(h.Tick), strconv.Itoa(h.GPUs)).Reports...)
				case "runs", "finishes":
					batch.TaskChanges = append(batch.TaskChanges, taskChange(backend, h, at))
				}
			}
			b.write(t, batch)
			heard = append(heard, some...)
			b.tell(t, backend, pastOf(heard, at))
			if rapid.IntRange(0, 2).Draw(t, "roll up") == 0 {
				b.finish(t, b.history.RollUp)
			}
		}
		b.nodeState.offline = append(b.nodeState.offline, &musterv1.OfflinePeriod{Backend: "other", StartTime: timestamppb.New(at(5))})
		b.finish(t, b.history.RollUp)
		for _, until := range []int{10, 20, ticks} {
			want := gpuTicks(story, until)
			for name := range want {
				want[name] *= tick.Milliseconds()
			}
			ownertest.Expect(t, fmt.Sprint("GPU-milliseconds until tick ", until), want, b.gpuMillis(t, backend, at(until)))
		}
	})
}

func (b books) count(t *testing.T, table string) (n int) {
	t.Helper()
	ownertest.Must(t, b.DB.QueryRow(t.Context(), "SELECT count(*) FROM usage."+table).Scan(&n))
	return n
}

func TestOldHistoryShrinksToAnOpeningBalance(t *testing.T) {
	b := newBooks(t)
	today := time.Now().Truncate(timeline.Day)
	daysAgo := func(n int) time.Time { return today.Add(-time.Duration(n) * timeline.Day) }
	b.tell(t, "b", timeline.Past{Phases: []timeline.Phase{{At: daysAgo(500), Facts: healthy}}})
	for hour := range 10 {
		b.write(t, b.use("b", daysAgo(450).Add(time.Duration(hour)*time.Hour), strconv.Itoa(hour%7)))
	}
	b.history.Keep = time.Since(daysAgo(400)) - 12*time.Hour
	b.finish(t, b.history.RollUp)
	day := timeline.Day.Milliseconds()
	ownertest.Expect(t, "rows", 2, b.count(t, "steps"))
	ownertest.Expect(t, "the days kept", map[string]int64{"requested": 2 * 400 * day, "idle": 6 * 400 * day}, b.gpuMillis(t, "b", today))

	_, err := b.DB.Exec(t.Context(), `UPDATE usage.samples SET recorded_at = now() - interval '2 days'`)
	ownertest.Must(t, err)
	b.finish(t, owner.Prune(30*timeline.Day, b.history.Sweeps()))
	ownertest.Expect(t, "samples", 1, b.count(t, "samples"))
	b.write(t, b.use("b", daysAgo(450), "0"))
	b.write(t, b.use("b", daysAgo(100), "8"))
	ownertest.Expect(t, "after a repeat of a pruned report, and a new one",
		map[string]int64{"requested": (2*300 + 8*100) * day, "idle": 6 * 300 * day}, b.gpuMillis(t, "b", today))
}

func TestHoursStayWithThePoolsOfTheirTime(t *testing.T) {
	b := newBooks(t)
	past := timeline.Past{Phases: []timeline.Phase{{At: time.Now().Add(-time.Hour), Facts: healthy}}}
	b.tell(t, "b", past, "research", "shared")
	b.nodeState.waiting = []*musterv1.Timeline{{Backend: "b", Hostname: "n", Exists: true, Pools: []string{"prod"}}}
	b.finish(t, b.history.FollowPools)
	rows, err := database.Values[string](t.Context(), b.DB, `
		SELECT format('%s: %s GPUs, %s hours', pools, sum(gpus)::int, (sum(gpus * extract(epoch FROM now() - began_at)) / 3600)::int)
		FROM usage.v1_gpu_steps GROUP BY pools ORDER BY pools`)
	ownertest.Must(t, err)
	ownertest.Expect(t, "pools", []string{"{prod}: 8 GPUs, 0 hours", "{research,shared}: 0 GPUs, 8 hours"}, rows)
}
