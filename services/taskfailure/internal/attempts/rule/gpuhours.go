package rule

import (
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

// GPUHours is the GPUs that a finished task requested, times the hours for which it held them. It is
// nil if its agent reports no requests.
func GPUHours(task *musterv1.Task) *float64 {
	if len(task.GetRequests()) == 0 {
		return nil
	}
	var hours float64
	if since := fleet.HoldsSince(task); since != nil {
		hours = max(0, task.GetFinishedAt().AsTime().Sub(since.AsTime()).Hours())
	}
	gpus, _ := resources.GPUsIn(task.GetRequests())
	return new(float64(gpus) / resources.WholeGPU * hours)
}
