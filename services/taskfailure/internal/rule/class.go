package rule

import (
	"cmp"
	"slices"
	"strings"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
)

// An ending is what an outcome says by itself, before the node's episodes are looked at.
type ending struct {
	class string
	// nodeAtFault is for one that the node itself has owned up to.
	nodeAtFault bool
	// ownLimit is for a task that ran into a limit or a mistake of its own, which says nothing of its node.
	ownLimit bool
}

var endingsByCause = map[string]ending{
	NodeRemoved:    {class: failure.NodeLost},
	NodeAbsent:     {class: failure.NodeLost},
	NodeNotReady:   {class: failure.NodeLost},
	PodVanished:    {class: failure.Backend},
	BackendRetired: {class: failure.Backend, ownLimit: true},
}

var endingsByReason = map[string]ending{
	report.Deleted:              {class: failure.Stopped},
	report.Preempted:            {class: failure.Preempted},
	report.OOMKilled:            {class: failure.OutOfMemory},
	report.DeadlineExceeded:     {class: failure.Task, ownLimit: true},
	report.ConfigError:          {class: failure.Task, ownLimit: true},
	report.NodePressure:         {class: failure.Evicted, nodeAtFault: true},
	report.StorageLimitExceeded: {class: failure.Evicted, ownLimit: true},
	report.EvictedByAPI:         {class: failure.Evicted},
	report.EvictedByTaint:       {class: failure.Evicted},
	report.WorkerStopped:        {class: failure.Evicted},
	report.NodeGone:             {class: failure.NodeLost},
	report.NodeShutdown:         {class: failure.NodeLost},
	report.NodeRebooted:         {class: failure.NodeLost},
	report.Vanished:             {class: failure.Backend},
	report.Refused:              {class: failure.Backend, nodeAtFault: true},
}

var endingsByStatus = map[string]ending{
	report.Failed:             {class: failure.Task},
	report.FailedStartError:   {class: failure.Task},
	report.FailedCanceled:     {class: failure.Stopped},
	report.FailedImagePull:    {class: failure.Image, ownLimit: true},
	report.FailedPreempted:    {class: failure.Preempted},
	report.FailedEvicted:      {class: failure.Evicted, nodeAtFault: true},
	report.FailedServerError:  {class: failure.Backend},
	report.FailedBackendError: {class: failure.Backend, nodeAtFault: true},
}

// ending is zero for an attempt that has not failed.
func (o Outcome) ending() ending {
	if !strings.HasPrefix(o.Status, report.Failed) {
		return ending{}
	}
	return cmp.Or(endingsByCause[o.Cause], endingsByReason[cmp.Or(o.Reason, o.reasonInWords())], endingsByStatus[o.Status],
		ending{class: failure.Task, ownLimit: true})
}

// reasonInWords is for OSMO's operator, which gives one status to several causes and sends no reason.
func (o Outcome) reasonInWords() string {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(o.Message, p) })
	}
	switch evicted := o.Status == report.FailedEvicted; {
	case evicted && says(report.OOMKilled):
		return report.OOMKilled
	case evicted && report.BlamesStorageLimit(o.Message):
		return report.StorageLimitExceeded
	case o.Status != report.FailedBackendError:
	case says(report.ConfigError):
		return report.ConfigError
	case says("node no longer exists"):
		return report.NodeGone
	case says("node shutdown"):
		return report.NodeShutdown
	case says("TerminationByKubelet"):
		return report.NodePressure
	case says("Pod disrupted", report.EvictedByAPI, report.EvictedByTaint):
		return report.EvictedByAPI
	}
	return ""
}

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
	return new(float64(gpus) / 1000 * hours)
}
