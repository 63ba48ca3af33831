package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/schema"
	"example.com/muster/services/taskfailure/internal/store"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

const lost = "FAILED_BACKEND_ERROR 3001"

var writer = store.Store{Doubts: loop.NewSignal()}

func newTables(t *testing.T) *ownertest.Tables {
	return ownertest.New(t, "taskfailure", schema.Migrations(), writer.Apply)
}

// An event is a report of retry Retry of task t1, or with no status the removal of its node.
type event struct {
	At     int
	Retry  int32
	Status string
	Node   string
}

var exitCodes = map[string]int32{"COMPLETED": 0, "FAILED": 2, "FAILED_EVICTED": 3004}

func batchOf(backend string, events ...event) (batch consume.Batch) {
	for _, e := range events {
		if e.Status == "" {
			batch.NodeChanges = append(batch.NodeChanges, ownertest.Removal(backend, e.At, e.Node))
			continue
		}
		exit, finished := exitCodes[e.Status]
		if !finished {
			exit = -1
		}
		batch.Reports = append(batch.Reports, ownertest.Report(backend, e.At, &operatorpb.ListenerMessage{
			Body: &operatorpb.ListenerMessage_UpdatePod{UpdatePod: &operatorpb.UpdatePodBody{
				TaskUuid: "t1", RetryId: e.Retry, Status: e.Status, Node: e.Node, ExitCode: exit,
			}},
		}))
	}
	return batch
}

func write(t ownertest.T, tables *ownertest.Tables, backend string, events ...event) {
	t.Helper()
	ownertest.Must(t, tables.Write(t.Context(), batchOf(backend, events...)))
}

func caughtUp(context.Context) error { return nil }

func judge(t ownertest.T, tables *ownertest.Tables) {
	t.Helper()
	_, err := store.Judge(t.Context(), tables.Outbox, caughtUp)
	ownertest.Must(t, err)
}

// outcomes maps each retry to its status and exit code.
func outcomes(t ownertest.T, tables *ownertest.Tables, backend string) map[int32]string {
	t.Helper()
	var (
		all     = map[int32]string{}
		retry   int32
		outcome string
	)
	ownertest.Must(t, database.Each(t.Context(), tables.DB,
		`SELECT retry_id, concat_ws(' ', status, exit_code) FROM taskfailure.v1_tasks WHERE backend = $1`,
		[]any{backend}, []any{&retry, &outcome}, func() error { all[retry] = outcome; return nil }))
	return all
}

func outcomeOf(task *musterv1.Task) string {
	if task.ExitCode == nil {
		return task.GetStatus()
	}
	return fmt.Sprint(task.GetStatus(), " ", task.GetExitCode())
}

func published(t ownertest.T, tables *ownertest.Tables) []*musterv1.TaskChange {
	t.Helper()
	return ownertest.Published[musterv1.TaskChange](t, tables)
}

// model lives through the events in time order, which the store never gets to do.
func model(events []event) map[int32]string {
	type attempt struct {
		node, status   string
		finished, lost bool
	}
	steps := []string{"", "SCHEDULING", "INITIALIZING", "RUNNING"}
	attempts := map[int32]*attempt{}
	for _, e := range slices.SortedFunc(slices.Values(events), func(a, b event) int { return a.At - b.At }) {
		if e.Status == "" {
			for _, a := range attempts {
				a.lost = a.lost || (a.node == e.Node && !a.finished)
			}
			continue
		}
		if attempts[e.Retry] == nil {
			attempts[e.Retry] = &attempt{}
		}
		a := attempts[e.Retry]
		if a.node == "" {
			a.node = e.Node
		}
		switch exit, finishes := exitCodes[e.Status]; {
		case a.finished:
		case finishes:
			a.status, a.finished, a.lost = fmt.Sprint(e.Status, " ", exit), true, a.lost && e.Status != "COMPLETED"
		case slices.Index(steps, e.Status) > slices.Index(steps, a.status):
			a.status = e.Status
		}
	}
	want := map[int32]string{}
	for retry, a := range attempts {
		if want[retry] = a.status; a.lost {
			want[retry] = lost
		}
	}
	return want
}

func TestAnyOrderGivesTheModelsTables(t *testing.T) {
	tables := newTables(t)
	statuses := []string{"", "", "SCHEDULING", "INITIALIZING", "RUNNING", "RUNNING", "COMPLETED", "FAILED", "FAILED_EVICTED"}
	rapid.Check(t, func(t *rapid.T) {
		backend := ownertest.NewBackend()
		events := xslices.Map(ownertest.DistinctTimes(t, 14), func(at int) event {
			e := event{At: at, Retry: rapid.Int32Range(0, 2).Draw(t, "retry"), Status: rapid.SampledFrom(statuses).Draw(t, "status")}
			if e.Status != "SCHEDULING" {
				e.Node = rapid.SampledFrom([]string{"n1", "n1", "n2"}).Draw(t, "node")
			}
			return e
		})
		for _, batch := range ownertest.Deliver(t, events) {
			if write(t, tables, backend, batch...); rapid.Bool().Draw(t, "judge") {
				judge(t, tables)
			}
		}
		judge(t, tables)
		want := model(events)
		ownertest.Expect(t, "the view", want, outcomes(t, tables, backend))

		read, announced := map[int32]string{}, map[int32]string{}
		var revision int64
		for _, c := range published(t, tables) {
			retry := c.GetTask().GetRetryId()
			overturns := report.IsFinished(c.GetPreviousStatus()) && outcomeOf(c.GetTask()) != read[retry]
			if c.GetRevision() <= revision || (overturns && c.GetSupersedes() != announced[retry]) {
				t.Fatalf("change %v is stale, or does not name %s as superseded", c, announced[retry])
			}
			if read[retry], revision = outcomeOf(c.GetTask()), c.GetRevision(); c.GetKind() != "details" {
				announced[retry] = c.GetId()
			}
		}
		ownertest.Expect(t, "a reader of task-changes", want, read)
	})
}

func TestEqualTimesAtTheEdgesOfALoss(t *testing.T) {
	tables := newTables(t)
	write(t, tables, "b",
		event{5, 0, "RUNNING", "n1"},
		event{2, 1, "RUNNING", "n1"}, event{5, 1, "FAILED", "n1"},
		event{At: 5, Node: "n1"})
	judge(t, tables)
	ownertest.Expect(t, "outcomes", map[int32]string{0: lost, 1: "FAILED 2"}, outcomes(t, tables, "b"))
}

func TestALossWaitsUntilTheTopicHasBeenRead(t *testing.T) {
	tables := newTables(t)
	write(t, tables, "b", event{1, 0, "RUNNING", "n1"}, event{1, 1, "RUNNING", "n1"}, event{At: 5, Node: "n1"})
	behind := errors.New("behind")
	if _, err := store.Judge(t.Context(), tables.Outbox, func(context.Context) error { return behind }); !errors.Is(err, behind) {
		t.Fatalf("Judge returned %v", err)
	}
	ownertest.Expect(t, "while behind", map[int32]string{0: "RUNNING", 1: "RUNNING"}, outcomes(t, tables, "b"))

	_, err := store.Judge(t.Context(), tables.Outbox, func(ctx context.Context) error {
		// The third attempt's doubt is newer than the question, so this wait does not answer it.
		return tables.Write(ctx, batchOf("b", event{3, 0, "COMPLETED", "n1"}, event{6, 1, "FAILED", "n1"}, event{2, 2, "RUNNING", "n1"}))
	})
	ownertest.Must(t, err)
	ownertest.Expect(t, "once read", map[int32]string{0: "COMPLETED 0", 1: lost, 2: "RUNNING"}, outcomes(t, tables, "b"))
	for _, c := range published(t, tables) {
		if c.GetKind() != "status" {
			t.Errorf("waiting should have spared this change: %v", c)
		}
		if task := c.GetTask(); outcomeOf(task) == lost && !strings.Contains(task.GetMessage(), "node n1 left the cluster") {
			t.Errorf("the message does not name the node and the reason: %q", task.GetMessage())
		}
	}
}

func TestALossOnOneNodeIsNeverShownOnAnother(t *testing.T) {
	tables := newTables(t)
	write(t, tables, "b", event{4, 0, "RUNNING", "n1"}, event{9, 0, "FAILED", "n1"}, event{At: 5, Node: "n1"}, event{At: 2, Node: "n2"})
	judge(t, tables)
	published(t, tables)
	write(t, tables, "b", event{1, 0, "RUNNING", "n2"})
	judge(t, tables)
	for _, c := range published(t, tables) {
		if strings.Contains(c.GetTask().GetMessage(), "n1") {
			t.Errorf("the attempt is on n2 now, but: %v", c)
		}
	}
	ownertest.Expect(t, "outcomes", map[int32]string{0: lost}, outcomes(t, tables, "b"))
}

// Each side is made to stay open until the other has either finished too or is waiting for it.
func TestARemovalAndAFirstReportWrittenAtOnce(t *testing.T) {
	tables := newTables(t)
	first, removal := event{1, 0, "RUNNING", "n1"}, event{At: 2, Node: "n1"}
	for name, pair := range map[string][2]event{"report ahead": {first, removal}, "removal ahead": {removal, first}} {
		backend := ownertest.NewBackend()
		var other errgroup.Group
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) error {
			if err := writer.Apply(t.Context(), tx, batchOf(backend, pair[0])); err != nil {
				return err
			}
			done := make(chan struct{})
			other.Go(func() error {
				defer close(done)
				return tables.Write(t.Context(), batchOf(backend, pair[1]))
			})
			for blocked := false; !blocked; {
				select {
				case <-done:
					return nil
				default:
				}
				err := tables.DB.QueryRow(t.Context(), `
					SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')`).Scan(&blocked)
				if err != nil {
					return err
				}
			}
			return nil
		}))
		ownertest.Must(t, other.Wait())
		judge(t, tables)
		ownertest.Expect(t, name, map[int32]string{0: lost}, outcomes(t, tables, backend))
	}
}

func TestRepublishRestatesUnfinishedAttempts(t *testing.T) {
	tables := newTables(t)
	write(t, tables, "b", event{1, 0, "FAILED", "n1"}, event{2, 1, "RUNNING", "n1"})
	published(t, tables)
	var cursor []string
	for again := true; again; again = len(cursor) > 0 {
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			cursor, err = store.Republish(t.Context(), tx, cursor)
			return err
		}))
	}
	ownertest.Expect(t, "changes", []string{"snapshot RUNNING"},
		xslices.Map(published(t, tables), func(c *musterv1.TaskChange) string { return c.GetKind() + " " + outcomeOf(c.GetTask()) }))
}
