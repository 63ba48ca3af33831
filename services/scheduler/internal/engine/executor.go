package engine

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/scheduler/internal/placement"
)

// mostOffered keeps an executor that does not answer from tying up a whole queue.
const mostOffered = 1000

// An ExecutorRow is what is stored of an executor, so that one that never returns is missed.
type ExecutorRow struct {
	Backend, Name, Hostname, Runs string
	Drained                       bool
	// Lost is for one whose silence has been acted on.
	Lost bool
}

type executor struct {
	ExecutorRow
	backend *backend
	// session is nil while it is not connected.
	session *Session
	heardAt time.Time
	tasks   map[ref]*task
	offered int
	// strays are the leases that it may still hold, although they have ended or are unknown.
	strays map[ref]bool
	// These are what it is owed.
	unsent []*task
	orders []*musterv1.Cancellation
}

// A backend has at most one executor of its own, and any number that each serve one node.
type backend struct {
	nodes     map[string]*node
	executors map[string]*executor
	// serving is by hostname, with the backend's own under "".
	serving map[string]*executor
}

func (e *Engine) backend(name string) *backend {
	if e.backends[name] == nil {
		e.backends[name] = &backend{nodes: map[string]*node{}, executors: map[string]*executor{}, serving: map[string]*executor{}}
	}
	return e.backends[name]
}

func (e *Engine) executor(backendName, name string) *executor {
	b := e.backend(backendName)
	if b.executors[name] == nil {
		b.executors[name] = &executor{ExecutorRow: ExecutorRow{Backend: backendName, Name: name}, backend: b, tasks: map[ref]*task{}}
	}
	return b.executors[name]
}

func (n *node) executor() *executor {
	return cmp.Or(n.backend.serving[n.Hostname], n.backend.serving[""])
}

// LoadExecutor restores an executor, which is then expected to connect.
func (e *Engine) LoadExecutor(row ExecutorRow) {
	x := e.executor(row.Backend, row.Name)
	if x.ExecutorRow = row; x.backend.serving[row.Hostname] == nil || !row.Lost {
		x.backend.serving[row.Hostname] = x
	}
}

func (e *Engine) reviewNodesOf(x *executor) {
	if x.Hostname != "" {
		e.review(e.node(fleet.NodeKey{Backend: x.Backend, Hostname: x.Hostname}))
		return
	}
	for _, n := range x.backend.nodes {
		e.review(n)
	}
}

// busy says why a connected executor takes nothing just now, or is empty.
func (x *executor) busy() string {
	switch {
	case x.session == nil:
		return ""
	case x.session.paused != nil:
		return "executor paused"
	case x.spare() == 0 || x.offered >= mostOffered:
		return "executor full"
	case x.Hostname != "" && len(x.strays) > 0:
		// In a cluster, Kubernetes keeps a new pod from what an old one still holds.
		return "executor still stopping old tasks"
	}
	return ""
}

func (x *executor) spare() int {
	if most := int(x.session.GetMaxTasks()); most > 0 {
		return max(0, most-len(x.tasks))
	}
	return math.MaxInt32
}

func (e *Engine) noteBusy(x *executor, was string) {
	switch is := x.busy(); {
	case (is == "") == (was == ""):
	case x.Hostname != "":
		e.reviewNodesOf(x)
	case is == "":
		e.stirred, e.reconsider = true, true
	}
}

// refuses says why a connected executor never takes such a job, or is empty.
func (x *executor) refuses(s *shape, priority int32) string {
	switch r := x.session; {
	case r.GetRuns() != s.runs:
		return "executor does not run a " + s.runs
	case s.GPUs > 0 && s.Share < placement.Whole && !r.GetGpuFractions():
		return "executor does not share GPUs"
	case len(r.GetPriorities()) > 0 && !slices.Contains(r.GetPriorities(), priority):
		return "executor does not take this priority"
	}
	for resource, least := range x.session.smallest {
		if s.amounts[resource] < least {
			return "executor takes only larger jobs"
		}
	}
	return ""
}

func (e *Engine) findExecutor(backend, name string) (*executor, error) {
	if b := e.backends[backend]; b != nil && b.executors[name] != nil {
		return b.executors[name], nil
	}
	return nil, status.Errorf(codes.NotFound, "backend %.253q has no executor %.253q; `muster executors` lists them", backend, name)
}

// Drain says how many leases the executor still holds.
func (e *Engine) Drain(backend, name string, drained bool) (tasksLeft int32, err error) {
	x, err := e.findExecutor(backend, name)
	if err != nil {
		return 0, err
	}
	x.Drained, e.changedExecutors[x] = drained, true
	e.reviewNodesOf(x)
	return int32(len(x.tasks)), nil
}

// Disconnect tells an executor to stop its tasks and leave. It gets no more leases meanwhile.
func (e *Engine) Disconnect(backend, name, reason string) error {
	x, err := e.findExecutor(backend, name)
	if err != nil {
		return err
	}
	if x.session == nil {
		return status.Errorf(codes.FailedPrecondition, "executor %s is not connected; drain it to keep work from it when it is", name)
	}
	e.pause(x, &musterv1.Pause{})
	e.send(x.session, &musterv1.ExecuteResponse{Message: &musterv1.ExecuteResponse_Disconnect{Disconnect: &musterv1.Disconnect{Reason: reason}}})
	return nil
}

// Executors lists them by backend, then name.
func (e *Engine) Executors() (all []*musterv1.Executor) {
	for _, backend := range slices.Sorted(maps.Keys(e.backends)) {
		executors := e.backends[backend].executors
		for _, name := range slices.Sorted(maps.Keys(executors)) {
			x := executors[name]
			listed := &musterv1.Executor{
				Backend: backend, Name: name, Hostname: x.Hostname, Runs: x.Runs, State: x.state(), Tasks: int32(len(x.tasks)), LastHeardAt: times.ToProto(x.heardAt),
			}
			if all = append(all, listed); x.session != nil {
				listed.Version = x.session.GetVersion()
			}
		}
	}
	return all
}

func (x *executor) state() string {
	switch {
	case x.session == nil:
		return "disconnected"
	case x.Drained && len(x.tasks) > 0:
		return "draining"
	case x.Drained:
		return "drained"
	case x.session.paused != nil:
		return "paused"
	case x.busy() != "":
		return "full"
	}
	return "ready"
}

// Leased returns the session of the executor that was given a task, for its log.
func (e *Engine) Leased(t *musterv1.JobTask) (Peer, error) {
	x, err := e.findExecutor(t.GetBackend(), t.GetExecutor())
	if err != nil || x.session == nil {
		return nil, status.Errorf(codes.Unavailable, "the log is with executor %s/%s, which is not connected", t.GetBackend(), t.GetExecutor())
	}
	return x.session.peer, nil
}
