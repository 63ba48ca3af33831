package history_test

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
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/usage/internal/history"
	"example.com/muster/services/usage/internal/schema"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

// nodeState hands out each timeline that it is given once.
type nodeState struct {
	waiting []*musterv1.Timeline
	offline []*musterv1.OfflinePeriod
}

func (n *nodeState) ListTimelines(
	context.Context, *musterv1.ListTimelinesRequest, ...grpc.CallOption,
) (*musterv1.ListTimelinesResponse, error) {
	page := &musterv1.ListTimelinesResponse{Timelines: n.waiting, AsOf: timestamppb.Now()}
	n.waiting = nil
	return page, nil
}

func (n *nodeState) ListOfflinePeriods(
	context.Context, *musterv1.ListOfflinePeriodsRequest, ...grpc.CallOption,
) (*musterv1.ListOfflinePeriodsResponse, error) {
	return &musterv1.ListOfflinePeriodsResponse{Periods: n.offline}, nil
}

type fixture struct {
	*ownertest.Tables
	store     history.Store
	nodeState *nodeState
}

func newFixture(t *testing.T) fixture {
	enqueue := func(_ context.Context, tx *outbox.Tx, batch consume.Batch) error {
		history.Enqueue(tx, batch)
		return nil
	}
	f := fixture{Tables: ownertest.New(t, "usage", schema.Migrations(), enqueue), nodeState: &nodeState{}}
	f.store = history.Store{Outbox: f.Outbox, NodeState: f.nodeState, Keep: 400 * timeline.Day}
	return f
}

func (f fixture) write(t ownertest.T, batch consume.Batch) {
	t.Helper()
	ownertest.Must(t, f.Write(t.Context(), batch))
	_, err := f.store.Enter(t.Context())
	ownertest.Must(t, err)
}

func (f fixture) usageBatch(backend string, at time.Time, gpus string) consume.Batch {
	r := ownertest.Report(backend, 0, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{
		UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{Hostname: "n", UsageFields: map[string]string{"nvidia.com/gpu": gpus}},
	}})
	r.Time = at
	return consume.Batch{Reports: []report.Report{r}}
}

func (f fixture) sendTimeline(t ownertest.T, backend string, past timeline.Past, pools ...string) {
	t.Helper()
	encoded, err := json.Marshal(past)
	ownertest.Must(t, err)
	f.nodeState.waiting = []*musterv1.Timeline{{Backend: backend, Hostname: "n", Exists: true, Pools: pools, Past: encoded}}
	_, err = f.store.Follow(t.Context())
	ownertest.Must(t, err)
}

func (f fixture) runChore(t ownertest.T, step owner.Step) {
	t.Helper()
	for cursor := []string{}; cursor != nil; {
		ownertest.Must(t, f.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			cursor, err = step(t.Context(), tx, cursor)
			return err
		}))
	}
}

// gpuMillis reads the views as their users would: the GPU-milliseconds of each state and team until a time.
func (f fixture) gpuMillis(t ownertest.T, backend string, until time.Time) map[string]int64 {
	t.Helper()
	var (
		sums   = map[string]int64{}
		name   string
		millis int64
	)
	columns := database.Columns{
		"state": &name,
		"(1000 * sum(gpus * extract(epoch FROM @until - began_at) - lag_gpu_seconds))::bigint": &millis,
	}
	ownertest.Must(t, database.ForEach(t.Context(), f.DB, columns, `
		SELECT {columns} FROM (
			SELECT backend, state, began_at, gpus, lag_gpu_seconds FROM usage.v1_gpu_steps UNION ALL TABLE usage.v1_team_gpu_steps
		) steps WHERE backend = @backend AND began_at < @until GROUP BY state`,
		database.Args{"backend": backend, "until": until}, func() error {
			sums[name] = millis
			return nil
		}))
	maps.DeleteFunc(sums, func(_ string, millis int64) bool { return millis == 0 })
	return sums
}

// An event is one thing that is said of a node with 8 GPUs, or of a task.
type event struct {
	Tick int
	What string
	GPUs int
}

const ticks = 30

var healthy = timeline.Facts{Available: true, Capacity: 8000, Allocatable: 8000}

func pastOf(events []event, at func(int) time.Time) (past timeline.Past) {
	for _, e := range slices.SortedFunc(maps.Keys(distinct(events)), func(a, b event) int { return a.Tick - b.Tick }) {
		facts := healthy
		switch e.What {
		case "offers":
			facts.Allocatable = resources.MilliGPUs(1000 * e.GPUs)
		case "dies":
			facts.Available = false
			facts.Unready = true
		case "leaves":
			facts = timeline.Facts{Removal: fleet.RemovedByDelete}
		case "cordon", "uncordon":
			past.Cordons = append(past.Cordons, timeline.Cordon{At: at(e.Tick), On: e.What == "cordon"})
			continue
		default:
			continue
		}
		past.Phases = append(past.Phases, timeline.Phase{At: at(e.Tick), Facts: facts})
	}
	return past
}

func distinct(events []event) map[event]bool {
	set := map[event]bool{}
	for _, e := range events {
		set[e] = true
	}
	return set
}

// taskChange runs from tick 0. Each is a correction of those with earlier ticks.
func taskChange(backend string, e event, at func(int) time.Time) *musterv1.TaskChange {
	task := &musterv1.Task{
		Backend:   backend,
		TaskUuid:  "t",
		Team:      fmt.Sprint("team ", e.GPUs%2),
		StartedAt: times.ToProto(at(0)),
		Requests:  map[string]string{"nvidia.com/gpu": strconv.Itoa(e.GPUs)},
	}
	if e.What == "finishes" {
		task.FinishedAt = times.ToProto(at(ticks - e.Tick))
	}
	return &musterv1.TaskChange{Revision: int64(e.Tick), Task: task}
}

// gpuTicks is the model: it walks through the events a tick at a time, and counts.
func gpuTicks(events []event, until int) map[string]int64 {
	var (
		sums                     = map[string]int64{}
		exists, dead, cordoned   bool
		offered, used, taskUntil = 0, -1, 0
		task                     event
	)
	for tick := range ticks {
		if i := slices.IndexFunc(events, func(e event) bool { return e.Tick == tick }); i >= 0 {
			switch e := events[i]; e.What {
			case "offers", "dies":
				exists = true
				dead = e.What == "dies"
				offered = e.GPUs
			case "leaves":
				exists = false
				used = -1
			case "uses":
				used = e.GPUs
			case "cordon", "uncordon":
				cordoned = e.What == "cordon"
			case "runs":
				task, taskUntil = e, until
			case "finishes":
				task, taskUntil = e, min(until, ticks-e.Tick)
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
	f := newFixture(t)
	kinds := []string{"offers", "offers", "dies", "leaves", "uses", "uses", "uses", "cordon", "uncordon", "runs", "finishes"}
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		tick := rapid.SampledFrom([]time.Duration{1100 * time.Millisecond, 700 * time.Second, 3 * timeline.Day}).Draw(t, "tick")
		origin := time.Now().Add(-ticks*tick - 10*time.Minute).Truncate(time.Second)
		at := func(n int) time.Time { return origin.Add(time.Duration(n) * tick) }
		eventTicks := rapid.SliceOfNDistinct(rapid.IntRange(1, ticks-1), 3, 12, rapid.ID).Draw(t, "ticks")
		events := xslices.Map(eventTicks, func(n int) event {
			return event{n, rapid.SampledFrom(kinds).Draw(t, "what"), rapid.IntRange(0, 8).Draw(t, "gpus")}
		})
		// Rows must not be merged across an offline period's ends, so the sums until then stay exact.
		f.nodeState.offline = []*musterv1.OfflinePeriod{{
			Backend:   backend,
			StartTime: timestamppb.New(at(10)),
			EndTime:   timestamppb.New(at(20)),
		}}

		var delivered []event
		for _, some := range ownertest.Deliver(t, events) {
			var batch consume.Batch
			for _, e := range some {
				switch e.What {
				case "uses":
					batch.Reports = append(batch.Reports, f.usageBatch(backend, at(e.Tick), strconv.Itoa(e.GPUs)).Reports...)
				case "runs", "finishes":
					batch.TaskChanges = append(batch.TaskChanges, taskChange(backend, e, at))
				}
			}
			f.write(t, batch)
			delivered = append(delivered, some...)
			f.sendTimeline(t, backend, pastOf(delivered, at))
			if rapid.IntRange(0, 2).Draw(t, "roll up") == 0 {
				f.runChore(t, f.store.RollUp)
			}
		}
		f.nodeState.offline = append(f.nodeState.offline, &musterv1.OfflinePeriod{
			Backend:   "other",
			StartTime: timestamppb.New(at(5)),
		})
		f.runChore(t, f.store.RollUp)
		for _, until := range []int{10, 20, ticks} {
			want := gpuTicks(events, until)
			for name := range want {
				want[name] *= tick.Milliseconds()
			}
			ownertest.Expect(t, fmt.Sprint("GPU-milliseconds until tick ", until), want, f.gpuMillis(t, backend, at(until)))
		}
	})
}

func (f fixture) count(t *testing.T, table string) (n int) {
	t.Helper()
	ownertest.Must(t, f.DB.QueryRow(t.Context(), "SELECT count(*) FROM usage."+table).Scan(&n))
	return n
}

func TestOldHistoryShrinksToAnOpeningBalance(t *testing.T) {
	f := newFixture(t)
	today := time.Now().Truncate(timeline.Day)
	daysAgo := func(n int) time.Time { return today.Add(-time.Duration(n) * timeline.Day) }
	f.sendTimeline(t, "b", timeline.Past{Phases: []timeline.Phase{{At: daysAgo(500), Facts: healthy}}})
	for hour := range 10 {
		f.write(t, f.usageBatch("b", daysAgo(450).Add(time.Duration(hour)*time.Hour), strconv.Itoa(hour%7)))
	}
	f.store.Keep = time.Since(daysAgo(400)) - 12*time.Hour
	f.runChore(t, f.store.RollUp)
	day := timeline.Day.Milliseconds()
	ownertest.Expect(t, "rows", 2, f.count(t, "steps"))
	ownertest.Expect(t, "the days kept", map[string]int64{
		"requested": 2 * 400 * day,
		"idle":      6 * 400 * day,
	}, f.gpuMillis(t, "b", today))

	_, err := f.DB.Exec(t.Context(), `UPDATE usage.samples SET recorded_at = now() - interval '2 days'`)
	ownertest.Must(t, err)
	f.runChore(t, owner.Prune(30*timeline.Day, f.store.Sweeps()))
	ownertest.Expect(t, "samples", 1, f.count(t, "samples"))
	f.write(t, f.usageBatch("b", daysAgo(450), "0"))
	f.write(t, f.usageBatch("b", daysAgo(100), "8"))
	ownertest.Expect(t, "after a repeat of a pruned report, and a new one",
		map[string]int64{"requested": (2*300 + 8*100) * day, "idle": 6 * 300 * day}, f.gpuMillis(t, "b", today))
}

func TestHoursStayWithThePoolsOfTheirTime(t *testing.T) {
	f := newFixture(t)
	past := timeline.Past{Phases: []timeline.Phase{{At: time.Now().Add(-time.Hour), Facts: healthy}}}
	f.sendTimeline(t, "b", past, "research", "shared")
	f.nodeState.waiting = []*musterv1.Timeline{{Backend: "b", Hostname: "n", Exists: true, Pools: []string{"prod"}}}
	f.runChore(t, f.store.FollowPools)
	rows, err := database.Values[string](t.Context(), f.DB, `
		SELECT format('%s: %s GPUs, %s hours', pools, sum(gpus)::int, (sum(gpus * extract(epoch FROM now() - began_at)) / 3600)::int)
		FROM usage.v1_gpu_steps GROUP BY pools ORDER BY pools`)
	ownertest.Must(t, err)
	ownertest.Expect(t, "pools", []string{"{prod}: 8 GPUs, 0 hours", "{research,shared}: 0 GPUs, 8 hours"}, rows)
}

func TestANodesFirstPoolsCoverTheUseThatIsAlreadyEntered(t *testing.T) {
	f := newFixture(t)
	start := time.Now().Add(-time.Hour).Truncate(time.Second)
	f.write(t, f.usageBatch("b", start.Add(time.Second), "3"))
	f.sendTimeline(t, "b", timeline.Past{Phases: []timeline.Phase{{At: start, Facts: healthy}}}, "research")
	want := map[string]int64{"unknown": 8 * 1000, "requested": 3 * 9000, "idle": 5 * 9000}
	ownertest.Expect(t, "the first ten seconds", want, f.gpuMillis(t, "b", start.Add(10*time.Second)))
}
