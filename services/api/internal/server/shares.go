package server

import (
	"context"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/database"
)

// readShares finds the devices on which jobs hold a share of a GPU. Only the scheduler knows them.
//
// The scheduler may have millions of jobs, with no index by state or node. So this first finds the
// unfinished tasks that may have a share, and then reads their jobs by id.
func readShares(ctx context.Context, db database.Querier) (map[fleet.NodeKey][]capacity.Share, error) {
	ids, err := jobsWithFractionalGPUs(ctx, db)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	rows, err := database.All(ctx, db, (*jobRow).columns, `SELECT {columns} FROM scheduler.v1_jobs WHERE id = ANY ($1)`, ids)
	// The scheduler is optional, so its view may be missing.
	if err != nil && !database.IsMissingSchema(err) {
		return nil, err
	}
	shares := map[fleet.NodeKey][]capacity.Share{}
	for _, row := range rows {
		job, err := row.item()
		if err != nil {
			return nil, err
		}
		addShares(shares, job)
	}
	return shares, nil
}

// jobsWithFractionalGPUs lists the jobs with an unfinished task whose GPUs are not written as a whole number.
func jobsWithFractionalGPUs(ctx context.Context, db database.Querier) ([]string, error) {
	tasks, err := database.Values[string](ctx, db, `
		SELECT task_uuid FROM taskfailure.v1_tasks
		WHERE finished_at IS NULL AND starts_with(task_uuid, $2)
			AND EXISTS (SELECT FROM unnest($1::text[]) gpu WHERE requests ->> gpu !~ '^[0-9]+$')`, resources.GPUs, jobs.IDPrefix)
	var ids []string
	for _, task := range tasks {
		if id, _, isJob := jobs.OfTask(task); isJob {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}

func addShares(shares map[fleet.NodeKey][]capacity.Share, job *musterv1.Job) {
	// A job's GPUs are whole ones on any node.
	count, _ := resources.Layout{}.GPUsIn(job.GetSpec().GetResources())
	gpus := count.Milli()
	if gpus >= resources.WholeGPU {
		return
	}
	for _, attempt := range job.GetStatus().GetAttempts() {
		for _, task := range attempt.GetTasks() {
			if !jobs.HoldsResources(task.GetLease()) {
				continue
			}
			node := fleet.NodeKey{Backend: task.GetBackend(), Hostname: task.GetHostname()}
			for _, device := range task.GetDevices() {
				shares[node] = append(shares[node], capacity.Share{Device: device, Amount: int32(gpus)})
			}
		}
	}
}
