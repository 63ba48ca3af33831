package leader_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/leader"
	"example.com/muster/services/scheduler/internal/placement"
	"example.com/muster/services/scheduler/internal/schema"
	"example.com/muster/services/scheduler/internal/store"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

// takeOverAfter is long enough that a slow machine does not lose a leader its lead.
const takeOverAfter = 5 * time.Second

// A cluster is the database that replicas share. Its inbox starts with one node, which has room for one job.
type cluster struct {
	*ownertest.Tables
	t *testing.T
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Tables: ownertest.New(t, "scheduler", schema.Migrations(), nil), t: t}
	node := &musterv1.NodeState{Backend: "b", Hostname: "n1", Exists: true, Available: true, Allocatable: oneCPU}
	usage := &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{Hostname: "n1"}}
	c.consume(consume.Batch{
		NodeChanges: []fleet.NodeChange{fleet.NodeChangeOf(&musterv1.NodeChange{Revision: 1, Node: node})},
		Reports:     []report.Report{ownertest.Report("b", 1, &operatorpb.ListenerMessage{Body: usage})},
	})
	return c
}

var oneCPU = map[string]string{"cpu": "1"}

func (c *cluster) consume(batch consume.Batch) {
	_, err := store.WriteInbox(c.t.Context(), c.DB, batch)
	ownertest.Must(c.t, err)
}

// reportTask puts the outcome of a job's first attempt in the inbox, and waits until a leader has applied it.
func (c *cluster) reportTask(name, status, class string) {
	task := &musterv1.Task{Backend: "b", TaskUuid: idOf(name), Status: status, FailureClass: class, Cause: "reported"}
	c.consume(consume.Batch{TaskChanges: []*musterv1.TaskChange{{Task: task}}})
	ownertest.Must(c.t, database.AwaitTaken(c.t.Context(), c.DB, "inbox"))
}

// storedState is empty for a job that is not in the table.
func (c *cluster) storedState(name string) string {
	found, err := store.Jobs(c.t.Context(), c.DB, []string{idOf(name)})
	ownertest.Must(c.t, err)
	return found[idOf(name)].Status.GetState()
}

// atCommit has PostgreSQL run a statement while it commits any new job.
func (c *cluster) atCommit(statement string) {
	_, err := c.DB.Exec(c.t.Context(), `
		CREATE FUNCTION scheduler.at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN `+statement+`; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON scheduler.jobs DEFERRABLE INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION scheduler.at_commit()`)
	ownertest.Must(c.t, err)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.After(30 * time.Second)
	for poll := time.Tick(5 * time.Millisecond); !holds(); <-poll {
		select {
		case <-deadline:
			t.Fatal("timed out waiting for ", what)
		default:
		}
	}
}

type replica struct {
	*leader.Leader
	t          *testing.T
	stop       func()
	heartbeats atomic.Int64
}

func (c *cluster) start() *replica {
	r := &replica{t: c.t}
	r.Leader = &leader.Leader{
		Outbox:        c.Outbox,
		Log:           slog.New(slog.DiscardHandler),
		TakeOverAfter: takeOverAfter,
		NewEngine:     func() *engine.Engine { return engine.New(engine.Settings{ReserveAfter: time.Hour}, placement.BestFit) },
		Inbox:         loop.NewSignal(),
		OnLeading:     func(bool) {},
		OnStored:      func(engine.Changes) {},
		Heartbeat:     func() { r.heartbeats.Add(1) },
		Background:    func(context.Context, *leader.Term) {},
	}
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(r.stop)
	return r
}

func (r *replica) awaitTerm() (term *leader.Term) {
	r.t.Helper()
	eventually(r.t, "a term", func() bool {
		term, _ = r.Term()
		return term != nil && term.Err() == nil
	})
	return term
}

func idOf(name string) string { return jobs.ID(jobs.DefaultQueue, "", name) }

func (r *replica) submit(name string) error {
	spec := &musterv1.JobSpec{Queue: jobs.DefaultQueue, Run: &musterv1.Workload{Command: []string{"true"}}, Resources: oneCPU}
	encoded, err := proto.Marshal(spec)
	if err != nil {
		return err
	}
	return r.Do(r.t.Context(), func(e *engine.Engine) error {
		e.Submit(engine.Submitted{ID: idOf(name), Name: name, Spec: encoded}, spec)
		return nil
	})
}

// A worker records the leases that it is sent.
type worker struct {
	session *engine.Session
	mu      sync.Mutex
	leases  []string
}

func (w *worker) Close(error) {}

func (w *worker) Send(m *musterv1.ExecuteResponse) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if lease := m.GetLease(); lease != nil {
		w.leases = append(w.leases, lease.GetJobId())
	}
}

func (w *worker) leased() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.leases)
}

// connect registers a worker that holds the given jobs' first attempts, and has it ask for leases.
func (r *replica) connect(held ...string) *worker {
	registration := &musterv1.Registration{Name: "w", Hostname: "n1", Runs: jobs.Process}
	for _, name := range held {
		registration.Held = append(registration.Held, leaseUpdate(name, jobs.Accepted))
	}
	request := &musterv1.ExecuteRequest_LeaseRequest{LeaseRequest: &musterv1.LeaseRequest{}}
	w := &worker{}
	ownertest.Must(r.t, r.awaitTerm().Do(r.t.Context(), func(e *engine.Engine) (err error) {
		w.session, err = e.Register("b", registration, w, nil)
		if err == nil {
			e.Receive(w.session, &musterv1.ExecuteRequest{Message: request})
		}
		return err
	}))
	return w
}

func leaseUpdate(name, state string) *musterv1.LeaseUpdate {
	return &musterv1.LeaseUpdate{Attempt: &operatorpb.AttemptRef{TaskUuid: idOf(name)}, State: state}
}

func (r *replica) release(w *worker, name string) {
	update := &musterv1.ExecuteRequest_LeaseUpdate{LeaseUpdate: leaseUpdate(name, jobs.Released)}
	ownertest.Must(r.t, r.Do(r.t.Context(), func(e *engine.Engine) error {
		e.Receive(w.session, &musterv1.ExecuteRequest{Message: update})
		return nil
	}))
}

func (w *worker) expectLease(t *testing.T, name string) {
	t.Helper()
	eventually(t, "a lease", func() bool { return len(w.leased()) > 0 })
	ownertest.Expect(t, "the leases", []string{idOf(name)}, w.leased())
}

func TestNothingIsSentBeforeItsTurnCommits(t *testing.T) {
	c := newCluster(t)
	c.atCommit(`PERFORM pg_advisory_xact_lock(1)`)
	r := c.start()
	w := r.connect()
	blocker, err := c.DB.Begin(t.Context())
	ownertest.Must(t, err)
	defer blocker.Rollback(t.Context())
	_, err = blocker.Exec(t.Context(), `SELECT pg_advisory_xact_lock(1)`)
	ownertest.Must(t, err)

	answer := make(chan error, 1)
	go func() { answer <- r.submit("a") }()
	eventually(t, "the commit to wait", func() (waiting bool) {
		const sql = `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory')`
		ownertest.Must(t, c.DB.QueryRow(t.Context(), sql).Scan(&waiting))
		return waiting
	})
	ownertest.Expect(t, "the leases before the commit", nil, w.leased())
	ownertest.Expect(t, "the answers before the commit", 0, len(answer))

	ownertest.Must(t, blocker.Rollback(t.Context()))
	ownertest.Must(t, <-answer)
	ownertest.Expect(t, "the job once it has been answered", jobs.Starting, c.storedState("a"))
	w.expectLease(t, "a")
}

func TestAFailedCommitSendsNothingAndIsForgotten(t *testing.T) {
	c := newCluster(t)
	c.atCommit(`IF NEW.name = 'doomed' THEN RAISE 'the disk is full'; END IF`)
	r := c.start()
	before := r.connect()
	ownertest.Expect(t, "the answer", codes.Unavailable, status.Code(r.submit("doomed")))

	// The job had the node's only CPU, so the next is placed only if the new term has not kept it.
	after := r.connect()
	ownertest.Must(t, r.submit("next"))
	after.expectLease(t, "next")
	ownertest.Expect(t, "the leases of the failed term", nil, before.leased())
	ownertest.Expect(t, "the job that failed to commit", "", c.storedState("doomed"))
}

func TestFailedWorkDoesNotEndTheTerm(t *testing.T) {
	term := newCluster(t).start().awaitTerm()
	refusal := errors.New("refused")
	if err := term.Do(t.Context(), func(*engine.Engine) error { return refusal }); !errors.Is(err, refusal) {
		t.Fatalf("the work gave %v", err)
	}
	ownertest.Must(t, term.Do(t.Context(), func(*engine.Engine) error { return nil }))
}

func TestOneReplicaLeadsAtATime(t *testing.T) {
	c := newCluster(t)
	first := c.start()
	first.awaitTerm()
	second := c.start()
	eventually(t, "the second replica to have tried twice", func() bool { return second.heartbeats.Load() > 2 })
	if err := second.submit("a"); !errors.Is(err, leader.ErrNotLeading) {
		t.Fatalf("the standby gave %v", err)
	}
	ownertest.Must(t, second.Ready(t.Context()))
	ownertest.Must(t, first.submit("a"))
}

func TestADeposedLeaderStoresAndSendsNothing(t *testing.T) {
	c := newCluster(t)
	r := c.start()
	w := r.connect()
	term := r.awaitTerm()
	// The lead is taken in the middle of a turn, as if the leader had been frozen there.
	term.Post(func(*engine.Engine) {
		if fence, err := store.Acquire(t.Context(), c.DB, "rival", 0); fence == nil || err != nil {
			t.Error("the rival could not take the lead: ", err)
		}
	})
	ownertest.Expect(t, "the answer", codes.Unavailable, status.Code(r.submit("a")))
	<-term.Done()
	ownertest.Expect(t, "the leases", nil, w.leased())
	ownertest.Expect(t, "the job", "", c.storedState("a"))
}

func TestASuccessorCarriesOn(t *testing.T) {
	c := newCluster(t)
	first := c.start()
	w := first.connect()
	ownertest.Must(t, first.submit("running"))
	ownertest.Must(t, first.submit("waiting"))
	w.expectLease(t, "running")

	first.stop()
	second := c.start()
	second.awaitTerm()
	if _, err := first.Term(); err == nil {
		t.Fatal("the first replica still leads")
	}
	w = second.connect("running")
	ownertest.Expect(t, "the job that has no room", jobs.Queued, c.storedState("waiting"))

	c.reportTask("running", report.Completed, "")
	second.release(w, "running")
	w.expectLease(t, "waiting")
	ownertest.Expect(t, "the job from the first term", jobs.Succeeded, c.storedState("running"))
}

func TestALeaderThatStopsGivesUpTheLead(t *testing.T) {
	c := newCluster(t)
	r := c.start()
	r.awaitTerm()
	r.stop()
	fence, err := store.Acquire(t.Context(), c.DB, "standby", time.Hour)
	ownertest.Must(t, err)
	ownertest.Expect(t, "whether the lead was free", true, fence != nil)
}

func TestAFailedJobIsCorrectedWhenItTurnsOutToHaveCompleted(t *testing.T) {
	c := newCluster(t)
	r := c.start()
	w := r.connect()
	ownertest.Must(t, r.submit("a"))
	c.reportTask("a", report.Failed, failure.Task)
	r.release(w, "a")
	ownertest.Expect(t, "the job", jobs.Failed, c.storedState("a"))
	c.reportTask("a", report.Completed, "")
	ownertest.Expect(t, "the job after the correction", jobs.Succeeded, c.storedState("a"))
}

func TestAnIdleLeaderTakesWhatAnotherReplicaPutsInTheInbox(t *testing.T) {
	c := newCluster(t)
	r := c.start()
	term := r.awaitTerm()
	eventually(t, "the term to be idle", term.Idle)
	c.reportTask("unknown", report.Completed, "")

	r.connect()
	ownertest.Expect(t, "it is idle with an executor", false, term.Idle())
}

func TestAnIdleLeaderNoticesARestore(t *testing.T) {
	c := newCluster(t)
	term := c.start().awaitTerm()
	eventually(t, "the term to be idle", term.Idle)
	_, err := c.DB.Exec(t.Context(), `UPDATE scheduler.leader SET writes = writes - 1`)
	ownertest.Must(t, err)
	eventually(t, "the term to end", func() bool { return term.Err() != nil })
}
