package rule

import (
	"slices"
	"strings"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/incident"
	"example.com/muster/services/internal/quantity"
	"example.com/muster/services/internal/report"
)

// A Failure says what kind of thing ended an attempt. It is zero for one that has not failed.
type Failure struct {
	Class string
	// Grave is for a failure that is an incident by itself.
	Grave bool
	// Suspicious is for one that a bad node could be behind, although the node is still there.
	Suspicious bool
}

// Failure classes the outcome. Agents give one status to several causes, so their words count too:
// those of OSMO's operator, of Muster's agent, and of Kubernetes, which both quote.
func (o Outcome) Failure() Failure {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(o.Message, p) })
	}
	switch o.Cause {
	case NodeRemoved, NodeAbsent, NodeNotReady:
		return Failure{Class: incident.NodeLost, Grave: true}
	case PodVanished, BackendRetired:
		return Failure{Class: incident.Backend}
	}
	switch o.Status {
	case report.Failed, "FAILED_START_ERROR":
		return Failure{Class: incident.Task, Suspicious: true}
	case "FAILED_IMAGE_PULL":
		return Failure{Class: incident.Image}
	case "FAILED_PREEMPTED":
		return Failure{Class: incident.Preempted}
	case "FAILED_SERVER_ERROR":
		return Failure{Class: incident.Backend}
	case "FAILED_EVICTED":
		switch {
		case says("OOMKilled"):
			return Failure{Class: incident.OutOfMemory}
		case says("exceeds the total limit", "exceeded its local ephemeral storage limit", "exceeds the limit"):
			// The pod wrote more than it was allowed, which says nothing of its node.
			return Failure{Class: incident.Evicted}
		}
		return Failure{Class: incident.Evicted, Grave: true, Suspicious: true}
	case report.FailedBackendError:
		switch {
		case says("CreateContainerConfigError"):
			return Failure{Class: incident.Task}
		case says("node no longer exists", "node shutdown"):
			return Failure{Class: incident.NodeLost, Grave: true}
		case says("Pod disrupted", "EvictionByEvictionAPI", "DeletionByTaintManager", "TerminationByKubelet"):
			return Failure{Class: incident.Evicted, Grave: true}
		}
		return Failure{Class: incident.Backend, Grave: true, Suspicious: true}
	}
	if strings.HasPrefix(o.Status, report.Failed) {
		return Failure{Class: incident.Task}
	}
	return Failure{}
}

// GPUHours is the GPUs that a finished task requested, times the hours for which it ran. It is nil
// if its agent reports no requests.
func GPUHours(task *musterv1.Task) *float64 {
	if len(task.GetRequests()) == 0 {
		return nil
	}
	var gpus, hours float64
	for _, resource := range []string{"nvidia.com/gpu", "amd.com/gpu"} {
		if q, ok := quantity.Parse(task.GetRequests()[resource]); ok {
			gpus += q.AsApproximateFloat64()
		}
	}
	if task.GetStartedAt() != nil {
		hours = max(0, task.GetFinishedAt().AsTime().Sub(task.GetStartedAt().AsTime()).Hours())
	}
	return new(gpus * hours)
}
