package tracker

import (
	"context"

	"golang.org/x/sync/errgroup"

	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/internal/base/retry"
)

// jobTries is low, as the pod alone gives an outcome that is nearly always right.
const jobTries = 3

// A JobFunc reads a Job.
type JobFunc func(context.Context, describe.Owner) (describe.JobStatus, error)

// ResolveJobs asks Jobs why their pods were deleted, until ctx ends. Such a task is not reported before that.
func (t *Tracker) ResolveJobs(ctx context.Context, read JobFunc) {
	for retry.Sleep(ctx, ownerPoll) == nil {
		byJob := map[ownerHandle][]*trackedTask{}
		t.mu.Lock()
		for _, task := range t.awaitingJob {
			byJob[task.Owner] = append(byJob[task.Owner], task)
		}
		t.awaitingJob = nil
		t.mu.Unlock()

		var readers errgroup.Group
		readers.SetLimit(ownerReaders)
		for owner, tasks := range byJob {
			readers.Go(func() error {
				t.resolveJob(ctx, owner.Value(), tasks, read)
				return nil
			})
		}
		_ = readers.Wait() // None of them fails.
	}
}

func (t *Tracker) resolveJob(ctx context.Context, owner describe.Owner, tasks []*trackedTask, read JobFunc) {
	job, err := readOwner(ctx, owner, jobTries, read)
	if err != nil && ctx.Err() == nil {
		t.log.Warn("cannot ask a Job why its pod was deleted", "namespace", owner.Namespace, "name", owner.Name, "error", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, task := range tasks {
		task.Task = task.WithJobStatus(job)
	}
}
