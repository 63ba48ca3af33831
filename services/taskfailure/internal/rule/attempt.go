// Package rule says what becomes of a task attempt. It knows nothing of Kafka or SQL.
//
// Reports are boiled down to evidence, each piece a minimum or a maximum, so that their order does
// not matter. The outcome follows from the evidence and the attempt's loss, if it has one.
//
// The JSON names in this package are a stored format.
package rule

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
)

// MaxTextBytes is where a report's message is cut. Kubernetes stops a termination message at 4 KiB.
const MaxTextBytes = 32 << 10

const (
	noExitCode  = -1
	maxRequests = 128
)

// A Key names an attempt.
type Key struct {
	Backend  string
	TaskUUID string
	RetryID  int32
}

// Compare orders keys by backend, task and retry.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Backend, other.Backend), cmp.Compare(k.TaskUUID, other.TaskUUID), cmp.Compare(k.RetryID, other.RetryID))
}

// InBackend names the attempt among its backend's. Names have no slash, so it is unambiguous.
func (k Key) InBackend() string { return k.TaskUUID + "/" + strconv.Itoa(int(k.RetryID)) }

// An Attempt is one try at a task.
type Attempt struct {
	Key `json:"-"`

	// Progress is the furthest unfinished report, and the newest of those.
	Progress *Sighting `json:"progress,omitempty"`
	// Finish is the earliest finished report.
	Finish *Sighting `json:"finish,omitempty"`
	// Node is named by the earliest report that names one, made at PlacedAt. A pod is bound once.
	Node      string    `json:"node,omitempty"`
	PlacedAt  time.Time `json:"placed_at,omitzero"`
	FirstAt   time.Time `json:"first_at"`
	LastAt    time.Time `json:"last_at"`
	StartedAt time.Time `json:"started_at,omitzero"`

	// Loss is the earliest loss that has been confirmed.
	Loss *Loss `json:"loss,omitempty"`
	// Outcome is what readers have been told, in the change OutcomeID.
	Outcome   Outcome `json:"outcome"`
	OutcomeID string  `json:"outcome_id"`
}

// A Sighting is one report.
type Sighting struct {
	report.Stamp
	Status    string            `json:"status"`
	ExitCode  int32             `json:"exit_code"`
	Message   string            `json:"message,omitempty"`
	Workflow  string            `json:"workflow,omitempty"`
	Container string            `json:"container,omitempty"`
	PodIP     string            `json:"pod_ip,omitempty"`
	Namespace string            `json:"namespace,omitempty"`
	PodName   string            `json:"pod_name,omitempty"`
	OwnerKind string            `json:"owner_kind,omitempty"`
	OwnerName string            `json:"owner_name,omitempty"`
	Team      string            `json:"team,omitempty"`
	Requests  map[string]string `json:"requests,omitempty"`
}

// Observe adds a report to the evidence.
func (a *Attempt) Observe(stamp report.Stamp, pod *operatorpb.UpdatePodBody) {
	a.FirstAt, a.LastAt = report.Earliest(a.FirstAt, stamp.Time), report.Latest(a.LastAt, stamp.Time)
	if pod.GetStatus() == report.Running {
		a.StartedAt = report.Earliest(a.StartedAt, stamp.Time)
	}
	if node := pod.GetNode(); node != "" && (a.Node == "" || cmp.Or(stamp.Time.Compare(a.PlacedAt), cmp.Compare(node, a.Node)) < 0) {
		a.Node, a.PlacedAt = node, stamp.Time
		if a.Loss != nil && a.Loss.Node != "" && a.Loss.Node != node {
			a.Loss = nil
		}
	}
	switch status := pod.GetStatus(); {
	case report.IsFinished(status):
		if a.Finish == nil || cmp.Or(a.Finish.Time.Compare(stamp.Time), stamp.Received.Compare(a.Finish.Received)) >= 0 {
			a.Finish = sighting(stamp, pod)
		}
	case a.Progress == nil || cmp.Or(report.Rank(status)-report.Rank(a.Progress.Status), stamp.Compare(a.Progress.Stamp)) >= 0:
		a.Progress = sighting(stamp, pod)
	}
}

func sighting(stamp report.Stamp, pod *operatorpb.UpdatePodBody) *Sighting {
	name := func(s string) string { return record.Shorten(s, report.MaxNameBytes) }
	s := &Sighting{
		Stamp: stamp, Status: name(pod.GetStatus()), ExitCode: pod.GetExitCode(), Message: record.Shorten(pod.GetMessage(), MaxTextBytes),
		Workflow: name(pod.GetWorkflowUuid()), Container: name(pod.GetContainer()), PodIP: name(pod.GetPodIp()),
		Namespace: name(pod.GetNamespace()), PodName: name(pod.GetPodName()),
		OwnerKind: name(pod.GetOwnerKind()), OwnerName: name(pod.GetOwnerName()), Team: name(pod.GetTeam()),
	}
	if requests := pod.GetRequests(); len(requests) > 0 {
		s.Requests = map[string]string{}
		for _, resource := range slices.Sorted(maps.Keys(requests))[:min(len(requests), maxRequests)] {
			s.Requests[name(resource)] = name(requests[resource])
		}
	}
	return s
}
