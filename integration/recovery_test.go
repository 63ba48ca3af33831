package integration

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/integration/internal/model"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/registry"
)

// shortSessions is the shortest session that a broker allows by default.
func shortSessions() map[stack.Service][]string {
	flags := map[stack.Service][]string{}
	for _, service := range stack.Consumers {
		flags[service] = []string{"--group-session-timeout=6s"}
	}
	return flags
}

// awaitHolding waits until a consumer has fetched records that it has not stored.
func awaitHolding(t *testing.T, p *stack.Process) {
	t.Helper()
	stack.Eventually(t, p.Name+" holds a batch", func() error {
		if p.Metric(t, "muster_consumer_lag_seconds") == 0 {
			return errors.New("it is idle")
		}
		return nil
	})
}

func awaitNoLag(t *testing.T, s *stack.Stack) {
	t.Helper()
	for _, service := range stack.Consumers {
		stack.Eventually(t, string(service)+" has no lag", func() error { return differ(s.Lag(t, service), 0) })
	}
}

func TestADatabaseOutageIsRetriedAndParksNothing(t *testing.T) {
	takeTurn(t)
	outage, err := time.ParseDuration(cmp.Or(os.Getenv("MUSTER_TEST_OUTAGE"), "3s"))
	must(t, err)
	s := stack.New(t, stack.Config{})
	postgres := s.ProxyPostgres(t)
	for _, service := range append([]stack.Service{stack.API}, stack.Consumers...) {
		s.Add(t, service, postgres.Flag(service))
	}
	s.Run(t, stack.Gateway)
	before := node(1, "before", "8")
	s.Send(t, "b", before)
	for _, p := range s.Replicas(stack.All...) {
		p.AwaitReady(t)
	}
	s.AwaitBalance(t)
	s.Settle(t)

	postgres.Refuse()
	story := smallStory()
	s.Send(t, "b", story...)
	awaitHolding(t, s.Process(stack.NodeState))
	time.Sleep(outage)
	for _, p := range s.Replicas(append([]stack.Service{stack.API}, stack.Consumers...)...) {
		if p.Ready() == nil {
			t.Errorf("%s says that it is ready", p.Name)
		}
	}
	if s.Lag(t, stack.NodeState) == 0 {
		t.Error("node-state committed the offsets of records that it has not stored")
	}

	postgres.Resume()
	s.Process(stack.API).AwaitReady(t)
	expectTables(t, s, "b", append(story, before)...)
	expect(t, "dead letters", len(s.Records(t, registry.DeadLettersTopic)), 0)
}

func TestServicesStartInAnyOrder(t *testing.T) {
	takeTurn(t)
	t.Run("reports are taken while PostgreSQL and every consumer are down", func(t *testing.T) {
		t.Parallel()
		s := stack.New(t, stack.Config{})
		postgres := s.ProxyPostgres(t)
		postgres.Refuse()
		s.Run(t, stack.Gateway)
		story := smallStory()
		for _, method := range stack.Methods {
			s.SendBy(t, method, "b", story...)
		}
		for _, service := range append([]stack.Service{stack.API}, stack.Consumers...) {
			p := s.Add(t, service, postgres.Flag(service))
			stack.Eventually(t, p.Name+" is up and not ready", func() error {
				err := p.Ready()
				if _, answered := errors.AsType[*stack.HTTPError](err); !answered {
					return fmt.Errorf("/readyz gave %w", err)
				}
				return nil
			})
		}
		postgres.Resume()
		s.Process(stack.API).AwaitReady(t)
		expectTables(t, s, "b", story...)
	})
	t.Run("against the flow of reports", func(t *testing.T) {
		t.Parallel()
		s := stack.New(t, stack.Config{})
		api := s.Add(t, stack.API)
		for _, service := range []stack.Service{stack.TaskFailure, stack.Usage, stack.NodeState, stack.Gateway} {
			s.Run(t, service)
		}
		api.AwaitReady(t)
		story := smallStory()
		s.Send(t, "b", story...)
		expectTables(t, s, "b", story...)
		for _, p := range s.Replicas(stack.All...) {
			p.Stop(t)
		}
	})
}

func TestAFrozenConsumerCannotUndoItsSuccessor(t *testing.T) {
	takeTurn(t)
	s := stack.New(t, stack.Config{Partitions: 1, Flags: shortSessions()})
	postgres := s.ProxyPostgres(t)
	for _, service := range stack.Consumers {
		s.Add(t, service, postgres.Flag(service))
	}
	s.Run(t, stack.Gateway, stack.API)
	frozen := s.Replicas(stack.Consumers...)
	start := reports{node(1, "a", "1"), use(1, "a", "1"), pod(1, "t", "a", "INITIALIZING")}
	s.Send(t, "b", start...)
	s.Settle(t)

	// Without the database, each is sure to be caught between its poll and its write.
	postgres.Refuse()
	older := reports{node(5, "a", "5"), use(5, "a", "5"), pod(5, "t", "a", "RUNNING")}
	s.Send(t, "b", older...)
	stored := map[*stack.Process]float64{}
	for _, p := range frozen {
		awaitHolding(t, p)
		stored[p] = p.Metric(t, "muster_consumer_records_total")
		p.Freeze(t)
	}
	postgres.Resume()
	s.Run(t, stack.Consumers...)
	s.Settle(t)
	newer := reports{node(6, "a", "6"), use(6, "a", "6"), pod(6, "t", "a", "FAILED", exit(1))}
	s.Send(t, "b", newer...)
	s.Settle(t)

	for _, p := range frozen {
		p.Thaw(t)
	}
	for _, p := range frozen {
		stack.Eventually(t, p.Name+" has written its stale batch", func() error {
			if p.Metric(t, "muster_consumer_records_total") == stored[p] {
				return errors.New("it has not")
			}
			return nil
		})
	}
	expectTables(t, s, "b", slices.Concat(start, older, newer)...)
	expect(t, "history rows", s.Count(t, "SELECT count(*) FROM nodestate.v1_node_history"), 3)
	expect(t, "node changes", len(nodeChanges(t, s, "b")), 3)
	expect(t, "transitions", transitions(t, s, "b"), []string{"status INITIALIZING", "status RUNNING", "status FAILED"})
}

func TestAConsumerKilledBeforeItsOffsetCommitRepeatsNothing(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{Partitions: 1, Flags: shortSessions()})
	var (
		sent   reports
		rounds = map[stack.Service]int{}
	)
	for _, c := range []struct {
		service stack.Service
		reports func(name string) reports
	}{
		{stack.Usage, func(name string) reports { return reports{use(1, name, "1"), use(2, name, "2")} }},
		{stack.TaskFailure, func(name string) reports { return reports{pod(1, name, "a", "RUNNING"), pod(2, name, "a", "FAILED")} }},
		{stack.NodeState, func(name string) reports { return reports{node(1, name, "4"), node(2, name, "8")} }},
	} {
		// Offsets are committed on a timer, which now and then wins the race.
		p := s.Process(c.service)
		stack.Eventually(t, p.Name+" is caught between its commits", func() error {
			rounds[c.service]++
			batch := c.reports(fmt.Sprint("n", rounds[c.service]))
			sent = append(sent, batch...)
			s.Send(t, "b", batch...)
			s.AwaitStored(t, c.service)
			p.Freeze(t)
			if s.Lag(t, c.service) == 0 {
				p.Thaw(t)
				return errors.New("it had committed its offsets")
			}
			return nil
		})
		p.Kill(t)
	}
	for _, p := range s.Replicas(stack.Consumers...) {
		p.Launch(t)
	}
	awaitNoLag(t, s)
	expectTables(t, s, "b", sent...)
	expect(t, "history rows", s.Count(t, "SELECT count(*) FROM nodestate.v1_node_history"), 2*rounds[stack.NodeState])
	expect(t, "node changes", len(nodeChanges(t, s, "b")), 2*rounds[stack.NodeState])
	expect(t, "transitions", transitions(t, s, "b"), slices.Repeat([]string{"status RUNNING", "status FAILED"}, rounds[stack.TaskFailure]))
}

func TestTopicsCanBeReadAgain(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{})
	generator := model.NewGenerator(100)
	history := generator.History(stack.At(0), 200)
	s.Send(t, "b", generator.Scramble(history)...)
	s.Produce(t, registry.NodesTopic, 0, &kgo.Record{Key: []byte("b/a"), Value: []byte("garbage")})
	expectTables(t, s, "b", history...)

	t.Run("a rewound group changes nothing", func(t *testing.T) {
		type state struct {
			Nodes           []*musterv1.Node
			Tasks           []*musterv1.Task
			History, Output int
		}
		snapshot := func() state {
			nodes, err := s.ListNodes(url.Values{"include_removed": {"true"}})
			must(t, err)
			return state{nodes, s.Tasks(t, "b"), s.Count(t, "SELECT count(*) FROM nodestate.v1_node_history"),
				len(s.NodeChanges(t, "b")) + len(s.TaskChanges(t, "b")) + len(s.DeadLetters(t, "b"))}
		}
		before := snapshot()
		for _, service := range stack.Consumers {
			s.Process(service).Stop(t)
			s.Rewind(t, service)
			if s.Lag(t, service) == 0 {
				t.Fatalf("the rewind left %s no lag", service)
			}
			s.Process(service).Launch(t)
		}
		awaitNoLag(t, s)
		s.Settle(t)
		expect(t, "the tables and output", snapshot(), before)
	})
	t.Run("emptied tables are rebuilt", func(t *testing.T) {
		// A deadlock with a running service may pick this statement as its victim.
		stack.Eventually(t, "the tables are emptied", func() error {
			_, err := s.DB.Exec(t.Context(), `DO $$ BEGIN EXECUTE (
				SELECT 'TRUNCATE ' || string_agg(format('%I.%I', schemaname, tablename), ',') FROM pg_tables
				WHERE schemaname IN ('nodestate', 'usage', 'taskfailure') AND tablename <> 'migrations'); END $$`)
			return err
		})
		expectTables(t, s, "b", history...)
		expectRevisionsRise(t, s, history)
	})
	t.Run("dropped schemas are rebuilt", func(t *testing.T) {
		stack.Eventually(t, "the schemas are dropped", func() error {
			_, err := s.DB.Exec(t.Context(), "DROP SCHEMA nodestate, usage, taskfailure CASCADE")
			return err
		})
		s.SetUpDatabase(t)
		expectTables(t, s, "b", history...)
		expectRevisionsRise(t, s, history)
	})
}

// expectRevisionsRise requires that a reader who drops stale revisions is not left behind by a rebuild.
func expectRevisionsRise(t *testing.T, s *stack.Stack, history reports) {
	t.Helper()
	nodeChanges(t, s, "b")
	tasks := each(taskChanges(t, s, "b"), (*musterv1.TaskChange).GetTask)
	expect(t, "a reader's tasks", model.Observed(nil, tasks).Tasks, model.Compute(history).Tasks)
}
