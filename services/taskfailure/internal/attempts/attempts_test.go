package attempts_test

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
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/attempts"
	"example.com/muster/services/taskfailure/internal/storytest"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

const lost = "FAILED_BACKEND_ERROR 3001"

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

func confirmLosses(t ownertest.T, tables *ownertest.Tables) {
	t.Helper()
	_, err := attempts.ConfirmLosses(t.Context(), tables.Outbox, storytest.CaughtUp)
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
	columns := database.Columns{"retry_id": &retry, "concat_ws(' ', status, exit_code)": &outcome}
	const query = `SELECT {columns} FROM taskfailure.v1_tasks WHERE backend = @backend`
	ownertest.Must(t, database.ForEach(t.Context(), tables.DB, columns, query, database.Args{"backend": backend}, func() error {
		all[retry] = outcome
		return nil
	}))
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

// model goes through the events in time order, which the service cannot count on.
func model(events []event) map[int32]string {
	type attempt struct {
		node, status   string
		finished, lost bool
	}
	steps := []string{"", "SCHEDULING", "INITIALIZING", "RUNNING"}
	byRetry := map[int32]*attempt{}
	for _, e := range slices.SortedFunc(slices.Values(events), func(a, b event) int { return a.At - b.At }) {
		if e.Status == "" {
			for _, a := range byRetry {
				a.lost = a.lost || (a.node == e.Node && !a.finished)
			}
			continue
		}
		if byRetry[e.Retry] == nil {
			byRetry[e.Retry] = &attempt{}
		}
		a := byRetry[e.Retry]
		if a.node == "" {
			a.node = e.Node
		}
		exit, finishes := exitCodes[e.Status]
		switch {
		case a.finished:
		case finishes:
			a.status = fmt.Sprint(e.Status, " ", exit)
			a.finished = true
			a.lost = a.lost && e.Status != "COMPLETED"
		case slices.Index(steps, e.Status) > slices.Index(steps, a.status):
			a.status = e.Status
		}
	}
	want := map[int32]string{}
	for retry, a := range byRetry {
		want[retry] = a.status
		if a.lost {
			want[retry] = lost
		}
	}
	return want
}

func TestAnyOrderGivesTheModelsTables(t *testing.T) {
	tables := storytest.NewTables(t)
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
			write(t, tables, backend, batch...)
			if rapid.Bool().Draw(t, "confirm losses") {
				confirmLosses(t, tables)
			}
		}
		confirmLosses(t, tables)
		want := model(events)
		ownertest.Expect(t, "the view", want, outcomes(t, tables, backend))

		read := map[int32]string{}
		announced := map[int32]string{}
		var revision int64
		for _, c := range published(t, tables) {
			retry := c.GetTask().GetRetryId()
			overturns := report.IsFinished(c.GetPreviousStatus()) && outcomeOf(c.GetTask()) != read[retry]
			if c.GetRevision() <= revision || (overturns && c.GetSupersedes() != announced[retry]) {
				t.Fatalf("change %v is stale, or does not name %s as superseded", c, announced[retry])
			}
			read[retry] = outcomeOf(c.GetTask())
			revision = c.GetRevision()
			if fleet.KindOf(c) != fleet.DetailsChanged {
				announced[retry] = c.GetId()
			}
		}
		ownertest.Expect(t, "a reader of task-changes", want, read)
	})
}

func TestEqualTimesAtTheEdgesOfALoss(t *testing.T) {
	tables := storytest.NewTables(t)
	write(t, tables, "b",
		event{5, 0, "RUNNING", "n1"},
		event{2, 1, "RUNNING", "n1"}, event{5, 1, "FAILED", "n1"},
		event{At: 5, Node: "n1"})
	confirmLosses(t, tables)
	ownertest.Expect(t, "outcomes", map[int32]string{0: lost, 1: "FAILED 2"}, outcomes(t, tables, "b"))
}

func TestALossWaitsUntilTheTopicHasBeenRead(t *testing.T) {
	tables := storytest.NewTables(t)
	write(t, tables, "b", event{1, 0, "RUNNING", "n1"}, event{1, 1, "RUNNING", "n1"}, event{At: 5, Node: "n1"})
	behind := errors.New("behind")
	_, err := attempts.ConfirmLosses(t.Context(), tables.Outbox, func(context.Context) error { return behind })
	if !errors.Is(err, behind) {
		t.Fatalf("ConfirmLosses returned %v", err)
	}
	ownertest.Expect(t, "while behind", map[int32]string{0: "RUNNING", 1: "RUNNING"}, outcomes(t, tables, "b"))

	_, err = attempts.ConfirmLosses(t.Context(), tables.Outbox, func(ctx context.Context) error {
		// The third attempt's loss becomes pending after the wait began, so the wait does not cover it.
		return tables.Write(ctx, batchOf("b", event{3, 0, "COMPLETED", "n1"}, event{6, 1, "FAILED", "n1"}, event{2, 2, "RUNNING", "n1"}))
	})
	ownertest.Must(t, err)
	ownertest.Expect(t, "once read", map[int32]string{0: "COMPLETED 0", 1: lost, 2: "RUNNING"}, outcomes(t, tables, "b"))
	for _, c := range published(t, tables) {
		if fleet.KindOf(c) != fleet.StatusChanged {
			t.Errorf("waiting should have spared this change: %v", c)
		}
		if task := c.GetTask(); outcomeOf(task) == lost && !strings.Contains(task.GetMessage(), "node n1 left the cluster") {
			t.Errorf("the message does not name the node and the reason: %q", task.GetMessage())
		}
	}
}

func TestALossOnOneNodeIsNeverShownOnAnother(t *testing.T) {
	tables := storytest.NewTables(t)
	write(t, tables, "b", event{4, 0, "RUNNING", "n1"}, event{9, 0, "FAILED", "n1"}, event{At: 5, Node: "n1"}, event{At: 2, Node: "n2"})
	confirmLosses(t, tables)
	published(t, tables)
	write(t, tables, "b", event{1, 0, "RUNNING", "n2"})
	confirmLosses(t, tables)
	for _, c := range published(t, tables) {
		if strings.Contains(c.GetTask().GetMessage(), "n1") {
			t.Errorf("the attempt is on n2 now, but: %v", c)
		}
	}
	ownertest.Expect(t, "outcomes", map[int32]string{0: lost}, outcomes(t, tables, "b"))
}

// Each side is made to stay open until the other has either finished too or is waiting for it.
func TestARemovalAndAFirstReportWrittenAtOnce(t *testing.T) {
	tables := storytest.NewTables(t)
	first := event{1, 0, "RUNNING", "n1"}
	removal := event{At: 2, Node: "n1"}
	for name, pair := range map[string][2]event{"report ahead": {first, removal}, "removal ahead": {removal, first}} {
		backend := ownertest.NewBackend()
		var other errgroup.Group
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) error {
			if err := storytest.Apply(t.Context(), tx, batchOf(backend, pair[0])); err != nil {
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
		confirmLosses(t, tables)
		ownertest.Expect(t, name, map[int32]string{0: lost}, outcomes(t, tables, backend))
	}
}

func TestRepublishRestatesUnfinishedAttempts(t *testing.T) {
	tables := storytest.NewTables(t)
	write(t, tables, "b", event{1, 0, "FAILED", "n1"}, event{2, 1, "RUNNING", "n1"})
	published(t, tables)
	var cursor []string
	for again := true; again; again = len(cursor) > 0 {
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			cursor, err = attempts.Republish(t.Context(), tx, cursor)
			return err
		}))
	}
	ownertest.Expect(t, "changes", []string{"snapshot RUNNING"},
		xslices.Map(published(t, tables), func(c *musterv1.TaskChange) string { return c.GetKind() + " " + outcomeOf(c.GetTask()) }))
}
