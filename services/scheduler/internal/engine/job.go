package engine

import (
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
)

// A Submitted is the part of a job that never changes.
type Submitted struct {
	ID string
	// Sequence rises with each job.
	Sequence    int64
	Name, Set   string
	User        string
	Groups      []string
	SubmittedAt time.Time
	// Spec is a JobSpec, which takes a fraction of the memory encoded.
	Spec []byte
}

// A JobRow is what is stored of a job.
type JobRow struct {
	Submitted
	Queue  string
	Status *musterv1.JobStatus
	// New is for one that has not been stored yet. Moved is for one whose state is not what it was.
	New, Moved bool
	Revision   int64
}

type job struct {
	Submitted
	queue    *queue
	shape    *shape
	priority int32
	// status is nil while nothing has happened to the job, as for most of a long queue.
	status *musterv1.JobStatus
	// tasks are those of the attempt under way.
	tasks     []*task
	timeLimit time.Duration
	claim     *claim

	heap  *jobHeap
	place int

	changed, stored bool
	storedState     string
	storedAttempts  int32
	revision        int64
}

func (j *job) state() string {
	if j.status == nil {
		return jobs.Queued
	}
	return j.status.GetState()
}

func (j *job) wholeStatus() *musterv1.JobStatus {
	if j.status != nil {
		return j.status
	}
	return &musterv1.JobStatus{State: jobs.Queued, Priority: j.priority, QueuedAt: timestamppb.New(j.SubmittedAt)}
}

// attempt is the last, or nil.
func (j *job) attempt() *musterv1.JobAttempt {
	if attempts := j.status.GetAttempts(); len(attempts) > 0 {
		return attempts[len(attempts)-1]
	}
	return nil
}

func (j *job) spec() *musterv1.JobSpec {
	var spec musterv1.JobSpec
	_ = proto.Unmarshal(j.Spec, &spec) // It was decoded when the job came.
	return &spec
}

func (j *job) takeRow() JobRow {
	row := JobRow{Submitted: j.Submitted, Queue: j.queue.GetName(), Status: j.wholeStatus(), New: !j.stored}
	if row.Moved = j.state() != j.storedState || j.attempt().GetNumber() != j.storedAttempts; row.Moved {
		j.revision = fleet.NextRevision(j.revision)
	}
	row.Revision, j.changed, j.stored, j.storedState, j.storedAttempts = j.revision, false, true, j.state(), j.attempt().GetNumber()
	return row
}

func (e *Engine) mark(j *job) {
	if !j.changed {
		j.changed, e.changedJobs = true, append(e.changedJobs, j)
	}
}

// edit returns the status, to be changed.
func (e *Engine) edit(j *job) *musterv1.JobStatus {
	e.mark(j)
	j.status = j.wholeStatus()
	return j.status
}

func (e *Engine) add(s Submitted, spec *musterv1.JobSpec) *job {
	if e.queues[spec.GetQueue()] == nil {
		// A finished job can be recalled after its queue has been deleted.
		e.setQueue(&musterv1.Queue{Name: spec.GetQueue()})
	}
	j := &job{Submitted: s, queue: e.queues[spec.GetQueue()], shape: e.shapeOf(spec), priority: spec.GetPriority(), timeLimit: spec.GetTimeLimit().AsDuration()}
	e.jobs[j.ID], e.sequence = j, max(e.sequence, j.Sequence)
	j.queue.unfinished++
	j.shape.jobs++
	if j.shape.hostname == "" {
		e.index.Learn(&j.shape.Kind, j.shape.replicas)
	}
	return j
}

func (e *Engine) forget(j *job) {
	delete(e.jobs, j.ID)
	j.queue.unfinished--
	j.shape.jobs--
}

// Spec returns the encoded spec of a job that the engine holds.
func (e *Engine) Spec(id string) (spec []byte, held bool) {
	if j := e.jobs[id]; j != nil {
		return j.Spec, true
	}
	return nil, false
}

// Unfinished counts the jobs.
func (e *Engine) Unfinished() int { return len(e.jobs) }

// Submit queues a new job. Its spec has been checked, and its queue exists.
func (e *Engine) Submit(s Submitted, spec *musterv1.JobSpec) {
	// The clock keeps the order when finished jobs' numbers are no longer known.
	s.Sequence, s.SubmittedAt = max(e.sequence+1, e.Now.UnixMicro()), e.Now.Truncate(time.Microsecond)
	j := e.add(s, spec)
	e.mark(j)
	e.enqueue(j)
}

// LoadJob restores a job, after the queues, nodes and executors. One that has finished stays only
// until the next TakeChanges, which is long enough to hear that it succeeded after all.
func (e *Engine) LoadJob(row JobRow) error {
	var spec musterv1.JobSpec
	if err := proto.Unmarshal(row.Spec, &spec); err != nil {
		return fmt.Errorf("the spec of %s: %w", row.ID, err)
	}
	j := e.add(row.Submitted, &spec)
	if j.priority = row.Status.GetPriority(); len(row.Status.GetAttempts()) > 0 || row.Status.GetState() != jobs.Queued {
		j.status = row.Status
	}
	j.stored, j.storedState, j.storedAttempts, j.revision = true, j.state(), j.attempt().GetNumber(), row.Revision
	switch {
	case jobs.IsFinal(j.state()):
		e.mark(j)
	case j.state() == jobs.Queued:
		e.enqueue(j)
	default:
		e.resume(j)
	}
	return nil
}

// selected refuses the whole selection if permit refuses the queue of any job in it.
func (e *Engine) selected(which *musterv1.JobSelection, permit func(*musterv1.Queue) error) (found []*job, err error) {
	if (len(which.GetIds()) == 0) == (which.GetJobSet() == "") {
		return nil, status.Error(codes.InvalidArgument, "give either ids or a job set")
	}
	for _, id := range which.GetIds() {
		if j := e.jobs[id]; j != nil {
			found = append(found, j)
		}
	}
	if which.GetJobSet() != "" {
		for _, j := range e.jobs {
			if j.Set == which.GetJobSet() && (which.GetQueue() == "" || which.GetQueue() == j.queue.GetName()) {
				found = append(found, j)
			}
		}
	}
	for _, j := range found {
		if err := permit(j.queue.Queue); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// Cancel ends jobs, and counts those that were not ending already.
func (e *Engine) Cancel(which *musterv1.JobSelection, reason string, permit func(*musterv1.Queue) error) (count int32, err error) {
	found, err := e.selected(which, permit)
	for _, j := range found {
		if j.status.GetEnding() == "" && !jobs.IsFinal(j.state()) {
			e.end(j, jobs.Cancelled, reason)
			count++
		}
	}
	return count, err
}

// Reprioritize counts the jobs whose priority it has changed.
func (e *Engine) Reprioritize(which *musterv1.JobSelection, priority int32, permit func(*musterv1.Queue) error) (count int32, err error) {
	found, err := e.selected(which, permit)
	for _, j := range found {
		if j.priority == priority || jobs.IsFinal(j.state()) {
			continue
		}
		count++
		if e.active[j] {
			j.queue.countActive(j.priority, -1)
			j.queue.countActive(priority, 1)
		}
		j.priority, e.edit(j).Priority, e.stirred, e.reconsider = priority, priority, true, true
		if j.state() == jobs.Queued {
			e.withdraw(j)
			e.enqueue(j)
		}
	}
	return count, err
}

// withdraw takes a waiting job out of the running for a place.
func (e *Engine) withdraw(j *job) {
	j.leaveHeap()
	e.dropClaim(j)
}

func (q *queue) countActive(priority int32, change int) {
	if q.activeAt[priority] += change; q.activeAt[priority] == 0 {
		delete(q.activeAt, priority)
	}
}
