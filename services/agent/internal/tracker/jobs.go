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
type JobFunc func(context.Context, describe.Owner) (describe.Job, error)

// ExplainDeletions asks Jobs why their pods were deleted, until ctx ends. Such a task is not reported before that.
func (t *Tracker) ExplainDeletions(ctx context.Context, read JobFunc) {
	for retry.Sleep(ctx, ownerPoll) == nil {
		byJob := map[ownerHandle][]*task{}
		t.mu.Lock()
		for _, one := range t.unexplained {
			byJob[one.Owner] = append(byJob[one.Owner], one)
		}
		t.unexplained = nil
		t.mu.Unlock()

		var readers errgroup.Group
		readers.SetLimit(ownerReaders)
		for owner, tasks := range byJob {
			readers.Go(func() error {
				t.explain(ctx, owner.Value(), tasks, read)
				return nil
			})
		}
		_ = readers.Wait() // None of them fails.
	}
}

func (t *Tracker) explain(ctx context.Context, owner describe.Owner, tasks []*task, read JobFunc) {
	job, err := read(ctx, owner)
	for try := 1; err != nil && try < jobTries && retry.Sleep(ctx, ownerPause) == nil; try++ {
		job, err = read(ctx, owner)
	}
	if err != nil && ctx.Err() == nil {
		t.log.Warn("cannot ask a Job why its pod was deleted", "namespace", owner.Namespace, "name", owner.Name, "error", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, one := range tasks {
		one.Task = one.Explained(job)
	}
}
